// What a run is given and what it gives, with nothing that depends on the device or the type.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "common/library.hpp"

namespace backbone {

using example::Points;
using HostTensor = spvox::SparseTensor<float, 3, spvox::Cpu>;

struct Job {
  Arguments arguments;
  Points points;
  spvox::VoxelOptions voxels;
  int classes;  // of spunet
  /// Without them, the weights are seeded.
  std::optional<spvox::StateDict> weights;
  /// What the user should know about the input.
  std::vector<std::string> notes;
  std::string fields;
  std::array<double, 3> origin;
};

struct LayerReport {
  std::string name;
  int in_channels;
  int out_channels;
  std::int64_t voxels;
  std::int64_t pairs;
};

struct Result {
  HostTensor input;
  HostTensor output;
  spvox::DroppedPoints dropped;
  std::vector<LayerReport> layers;
  std::vector<double> milliseconds;  // of each layer in the best pass
  spvox::StateDict dump;
  spvox::StateDict weights;
  /// Empty unless this run calibrated.
  std::vector<spvox::LayerCalibration> calibration;
};

inline double total(const std::vector<double>& laps) {
  return std::accumulate(laps.begin(), laps.end(), 0.0);
}

}  // namespace backbone
