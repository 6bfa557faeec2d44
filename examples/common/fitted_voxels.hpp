// The grid that SpUNet gets.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "library.hpp"

namespace example {

/// As Pointcept has it: cells of `size` around all finite points, in x, y, z order,
/// with 96 to spare so that no stage drops a last odd cell.
inline spvox::VoxelOptions fitted_voxels(const spvox::Tensor<float, 2, spvox::Cpu>& points,
                                         float size) {
  spvox::VoxelOptions options{.voxel_size = {size, size, size},
                              .extra_cells = {96, 96, 96},
                              .axis_order = spvox::AxisOrder::xyz};
  for (int axis = 0; axis < 3; ++axis) {
    float low = INFINITY;
    float high = -INFINITY;
    for (std::int64_t i = 0; i < points.extent(0); ++i) {
      if (!std::isfinite(points(i, axis))) continue;
      low = std::min(low, points(i, axis));
      high = std::max(high, points(i, axis));
    }
    if (low > high) low = high = 0;
    options.range_min[axis] = std::min(low, std::floor(low / size) * size);
    options.range_max[axis] = high + 2 * size;
  }
  return options;
}

}  // namespace example
