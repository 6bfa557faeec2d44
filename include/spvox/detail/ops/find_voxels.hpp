// The voxels of `VoxelSettings`, in the order of their first points.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string_view>

#include "spvox/detail/ops/grouped_points.hpp"
#include "spvox/ops/points/voxel_settings.hpp"

namespace spvox::detail {

/// Leaves two words for each axis, as minima: the least cell, and the complement of the greatest.
template <class Real>
struct BoundPositions {
  static constexpr int points_per_call = 128;
  static constexpr double far = 1 << 30;  // is added, so that no cell is negative

  KeyPositions<std::uint32_t, Real> positions;
  int count;
  std::uint32_t* words;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    std::uint32_t found[6] = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
    const auto end = lesser<std::int64_t>((i + 1) * points_per_call, count);
    for (std::int64_t point = i * points_per_call; point < end; ++point) {
      const Real* xyz = positions.points.data + point * positions.points.pitch;
      if (!is_finite(xyz[0]) || !is_finite(xyz[1]) || !is_finite(xyz[2])) continue;
      for (int axis = 0; axis < 3; ++axis) {
        const double cell = ::floor(positions.along(axis, xyz[2 - axis]));
        const auto word = static_cast<std::uint32_t>(lesser(greater(cell, -far), far) + far);
        found[axis] = lesser(found[axis], word);
        found[3 + axis] = lesser(found[3 + axis], ~word);
      }
    }
    for (int word = 0; word < 6; ++word) atomic_min(words[word], found[word]);
  }
};

/// Gives `groups` a grid around the finite points. Waits once.
template <class Real, class Device>
void fit_voxel_grid(std::string_view operation, const Device& device, Matrix<const Real> points,
                    int count, std::int64_t align, PointGroups& groups) {
  using Bound = BoundPositions<Real>;
  std::uint32_t words[6];
  const auto on_device = allocate<std::uint32_t>(device, 6);
  fill_bytes(device, on_device.get(), 0xff, sizeof words);
  for_each(device, ceil_div(count, Bound::points_per_call),
           Bound{{groups, 0, points, nullptr, nullptr}, count, on_device.get()});
  download(device, words, on_device.get(), sizeof words);

  Axes shape = Axes::repeat(3, 1);
  int first[3];
  for (int axis = 0; axis < 3; ++axis) {
    const bool any = words[axis] != ~0U;
    const double low = any ? words[axis] - Bound::far : 0;
    const double high = any ? ~words[3 + axis] - Bound::far : 0;
    const auto block = static_cast<double>(align);
    const double start = (std::floor(low / block) - 2) * block;
    const double end = (std::floor(high / block) + 3) * block;
    if (start <= -Bound::far || end >= Bound::far || end - start > 1 << 24) {
      fail(operation, "the points reach from cell ", low, " to ", high, " on the axis ",
           "zyx"[axis], ", and a grid holds 2^24 within 2^30 of 0; drop the outliers, move the ",
           "points towards 0, or give a range");
    }
    first[axis] = static_cast<int>(start);
    shape[axis] = static_cast<int>(end - start);
  }
  groups.grid = Grid::checked(operation, 1, shape);
  groups.grid.fitted = true;
  for (int axis = 0; axis < 3; ++axis) groups.grid.first[axis] = first[axis];
}

/// With the grid of their range, if they have one.
inline PointGroups groups_of(std::string_view operation, const VoxelSettings& settings,
                             bool of_floats) {
  require_at_least(operation, "max_points", settings.max_points, 1);
  require_at_least(operation, "max_voxels", settings.max_voxels, 1);
  require_at_least(operation, "align", settings.align, 1);
  PointGroups groups{{},
                     {},
                     {},
                     of_floats && !settings.divide_in_double,
                     settings.max_points,
                     settings.max_voxels,
                     false};
  Axes shape = Axes::repeat(3, 1);
  for (int axis = 0; axis < 3; ++axis) {
    const double size = settings.voxel_size[2 - axis];
    const double low = settings.range ? (*settings.range)[2 - axis] : 0;
    const double cells = settings.range ? ((*settings.range)[5 - axis] - low) / size + 0.5 : 1;
    const bool valid = size > 1e-30 && size < 1e30 && cells >= 1 && cells <= 1 << 24;
    if (!valid) {
      fail(operation, "voxel_size must be above 0, and give a range 1 to 2^24 cells on each axis, ",
           "got ", settings.voxel_size, " and ", std::floor(cells), " cells");
    }
    groups.size[axis] = groups.in_float ? static_cast<float>(size) : size;
    groups.origin[axis] = low;
    shape[axis] = static_cast<int>(cells);
  }
  groups.grid = Grid::checked(operation, 1, shape);
  return groups;
}

/// Each is for every point: the row of its voxel or -1, and that row if it counts towards the mean.
struct PointRows {
  std::int64_t* voxels;
  std::int32_t* members;
};

/// A call takes one point, and the voxel of that number if there is one.
template <class Key>
struct NameVoxels {
  PointGroups groups;
  int voxels;
  bool z_first;
  Arrivals<Key> found;
  PointRows rows;
  std::int32_t* indices;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const int row = found.rows[i] < voxels ? found.rows[i] : -1;
    rows.voxels[i] = row;
    rows.members[i] = row >= 0 && found.places[i] < groups.max_points ? row : -1;
    if (i >= voxels) return;
    Key key = found.keys[i];
    indices[4 * i] = 0;
    for (int axis = 2; axis >= 0; --axis) {
      indices[4 * i + (z_first ? 1 + axis : 3 - axis)] =
          static_cast<std::int32_t>(key % groups.grid.shape[axis]);
      key /= groups.grid.shape[axis];
    }
  }
};

/// Gives memory for the `[rows, 4]` indices on a grid of that shape.
using IndicesFor = std::function<std::int32_t*(int rows, const Axes& shape)>;

/// Waits once, or twice without a range, and then calls `indices_for`.
template <class Real, class Device>
void find_voxels(std::string_view operation, const Tensor<const Real, 2, Device>& cloud,
                 const VoxelSettings& settings, PointRows rows, const IndicesFor& indices_for) {
  const Device& device = cloud.device();
  if (cloud.extent(1) < 3)
    fail(operation, "points need x, y and z as their first fields, got ", cloud.extent(1));
  const Matrix<const Real> points{cloud.data(),
                                  checked_channels(operation, "fields", cloud.extent(1))};
  const int count = checked_rows(operation, cloud.extent(0), "points");
  PointGroups groups = groups_of(operation, settings, std::is_same_v<Real, float>);
  if (!settings.range) fit_voxel_grid(operation, device, points, count, settings.align, groups);

  const bool z_first = settings.axis_order == AxisOrder::zyx;
  Axes shape = groups.grid.shape;
  if (!z_first) std::swap(shape[0], shape[2]);
  groups.grid.with_key_type([&]<class Key>(Key) {
    const ArrivalBuffers<Key> found(device, count);
    const int voxels =
        lesser(number_points(device, points, count, groups, found.view()), groups.max_voxels);
    for_each(
        device, count,
        NameVoxels<Key>{groups, voxels, z_first, found.view(), rows, indices_for(voxels, shape)});
  });
}

}  // namespace spvox::detail
