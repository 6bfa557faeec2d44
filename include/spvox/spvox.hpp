// spvox on the CPU, for any C++20 compiler. spvox.cuh adds CUDA, and io/safetensors.hpp
// checkpoints.
#pragma once

#include "spvox/core/sparse_tensor.hpp"
#include "spvox/cpu/convolution.hpp"
#include "spvox/cpu/cpu.hpp"
#include "spvox/io/points.hpp"
#include "spvox/models/sp_middle_fhd.hpp"
#include "spvox/nn/activation.hpp"
#include "spvox/nn/batch_norm.hpp"
#include "spvox/nn/convolution.hpp"
#include "spvox/nn/sequential.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/ops/voxelize.hpp"
