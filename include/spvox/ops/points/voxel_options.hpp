// The options of the voxelizer, and the grid that they come to.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/detail/ops/voxel_steps.hpp"

namespace spvox {

/// Arrays are in x, y, z order. An axis has `round((range_max - range_min) / voxel_size)` cells,
/// and a point lies in cell `floor((position - range_min) / voxel_size)`, computed in fp32.
struct VoxelOptions {
  std::array<float, 3> voxel_size{};
  std::array<float, 3> range_min{};
  std::array<float, 3> range_max{};
  /// Only the first this many points of a voxel count towards its mean.
  std::optional<int> max_points{};
  /// Only the first this many voxels of each cloud, in the order of their points, are kept.
  std::optional<int> max_voxels{};
  /// Empty cells added at the upper end of each axis. SECOND and its successors add one on z.
  std::array<int, 3> extra_cells{};
  /// Rows to allocate for the whole batch. With it, `voxelize` does not wait.
  std::optional<int> capacity{};
  /// Also returns the points of each voxel, padded to `max_points`.
  bool padded_points = false;
  AxisOrder axis_order = AxisOrder::zyx;
};

namespace detail {

inline Quantizer checked_quantizer(std::string_view operation, const VoxelOptions& options) {
  constexpr float max_extent = 1 << 24;  // beyond it, fp32 cannot tell cells apart
  Quantizer quantizer{};
  for (int axis = 0; axis < 3; ++axis) {
    const float size = options.voxel_size[axis];
    if (!is_finite(size) || size <= 0) {
      fail(operation, "voxel_size must be positive and finite, got ", options.voxel_size);
    }
    quantizer.origin[axis] = options.range_min[axis];
    quantizer.reciprocal[axis] = 1.0 / size;
    const float extent = std::round(quantizer.quotient(options.range_max[axis], axis));
    if (!is_finite(extent) || extent < 1 || extent > max_extent) {
      fail(operation, "the range ", options.range_min, " to ", options.range_max, " gives ", extent,
           " voxels of ", size, " on axis ", "xyz"[axis], "; make it 1 to 2^24");
    }
    quantizer.extent[axis] = static_cast<int>(extent);
    if (const int extra = options.extra_cells[axis]; extra < 0 || extra > 1 << 24) {
      fail(operation, "extra_cells must be 0 to 2^24, got ", options.extra_cells);
    }
  }
  require_at_least(operation, "max_points", options.max_points.value_or(1), 1);
  require_at_least(operation, "max_voxels", options.max_voxels.value_or(1), 1);
  check_capacity_option(operation, options.capacity);
  if (options.padded_points && !options.max_points) {
    fail(operation, "padded_points needs a size to pad to; set max_points");
  }
  quantizer.x_first = options.axis_order == AxisOrder::xyz;
  return quantizer;
}

/// The grid of voxels, or of pillars if it has two `dimensions`.
inline Grid voxel_grid(std::string_view operation, int dimensions, const VoxelOptions& options,
                       const Quantizer& quantizer, int batch_size) {
  if (const int depth = quantizer.extent[2] + options.extra_cells[2];
      dimensions == 2 && depth != 1) {
    fail(operation, "a pillar is one cell on z, but these options give ", depth,
         "; use a voxel_size of ", options.range_max[2] - options.range_min[2],
         " and no extra_cells there");
  }
  Axes shape = Axes::repeat(dimensions, 0);
  for (int axis = 0; axis < dimensions; ++axis) {
    shape[quantizer.x_first ? axis : dimensions - 1 - axis] =
        quantizer.extent[axis] + options.extra_cells[axis];
  }
  return Grid::checked(operation, batch_size, shape);
}

}  // namespace detail
}  // namespace spvox
