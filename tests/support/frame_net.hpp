// A small network from points, for the tests of whole frames.
#pragma once

#include <optional>

#include "support/inputs.hpp"

namespace test {

/// A grid of 10 cells a side, which `frame_net` halves.
inline spvox::VoxelOptions frame_voxels(std::optional<int> capacity = {}) {
  return {.voxel_size = {0.2F, 0.2F, 0.2F},
          .range_min = {-1, -1, -1},
          .range_max = {1, 1, 1},
          .capacity = capacity};
}

template <class On>
spvox::Tensor<float, 2, On> random_cloud(Random& random, const On& on, int points) {
  return {on, {points, 4}, random.values(std::int64_t{4} * points)};
}

template <class On>
auto frame_net(const On& on, std::optional<int> capacity = {}) {
  return spvox::Sequential{
      spvox::SubMConv3d<float, On>(on, {4, 8}), spvox::ReLU{},
      spvox::SparseConv3d<float, On>(on, {8, 8, 3, 2, 1, 1, 1, true, 0, capacity}),
      spvox::SubMConv3d<float, On>(on, {8, 3})};
}

}  // namespace test
