// Voxelizing as a model's file prescribes it.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/ops/find_voxels.hpp"
#include "spvox/ops/samples/global_pooling.hpp"

namespace spvox {

template <class Device>
struct MeanVoxels {
  SparseTensor<float, 3, Device> tensor;
  /// `[points]`: the row of each point's voxel, or -1.
  Tensor<std::int64_t, 1, Device> point_to_voxel;
};

/// Gives what `spvox.pytorch.Voxelize` does for `[points, fields]` with x, y and z first: the mean
/// of each voxel, in the order of their first points. It waits; `voxelize` need not.
template <class Device>
[[nodiscard]] MeanVoxels<Device> mean_voxels(const Tensor<float, 2, Device>& points,
                                             const VoxelSettings& settings) {
  constexpr std::string_view name = "mean_voxels";
  const Device& device = points.device();
  const Tensor<std::int64_t, 1, Device> rows(device, {points.extent(0)});
  const Tensor<std::int32_t, 1, Device> members(device, {points.extent(0)});
  std::optional<Tensor<std::int32_t, 2, Device>> indices;
  Extents<3> shape;
  detail::find_voxels<float, Device>(name, points, settings, {rows.data(), members.data()},
                                     [&](int voxels, const detail::Axes& grid) {
                                       shape = {grid[0], grid[1], grid[2]};
                                       return indices.emplace(device, Shape<2>{voxels, 4}).data();
                                     });
  const Tensor<float, 2, Device> means(device, {indices.value().extent(0), points.extent(1)});
  detail::pool_by_index(name, points, members.data(), Reduction::mean, means);
  return {{means, Coordinates<3, Device>(indices.value(), shape, 1)}, rows};
}

}  // namespace spvox
