// One of everything, on either device, for mixed_devices.cpp.
#pragma once

#include <spvox/compiled.hpp>
#include <spvox/network.hpp>

using spvox::Cpu;
using spvox::Cuda;

template <class Device>
struct Parts {
  spvox::SparseTensor<float, 3, Device> x;
  spvox::SubMConv3d<float, Device> conv;
  spvox::BatchNorm1d<float, Device> norm;
  spvox::SpMiddleFHD<float, Device> model;
  spvox::Tensor<int, 1, Device> rows;
  spvox::Voxels<3, Device> voxels;
  spvox::SparseInverseConv3d<float, Device> inverse;
  spvox::Linear<float, Device> linear;
  spvox::LayerNorm<float, Device> layer_norm;
  spvox::Embedding<float, Device> embedding;
  spvox::SpUNet<float, Device> unet;
  spvox::Network<float, Device> network;
  spvox::IndicePairs<3, Device> pairs;
  spvox::PackedWeight<float, Device> weight;
  spvox::Tape<float, Device> tape;
  spvox::Gradients<float, Device> gradients;
  spvox::AdamW<float, Device> optimizer;
};

template struct Parts<Cpu>;
template struct Parts<Cuda>;
