// The voxelizer as spconv has it: 1 to 4 axes, padded points, and voxels in order of arrival.
//
// It sorts as voxel_steps.hpp does. The running count of first points is then each voxel's row.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>

#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/detail/kernel/select.hpp"
#include "spvox/detail/ops/voxel_steps.hpp"

namespace spvox::detail {

/// Its axes are the first channels of a point in reverse, such as z, y, x.
struct PointGroups {
  Grid grid;
  double origin[max_dimensions];
  double size[max_dimensions];
  bool in_float;  // whether cells follow fp32's arithmetic
  int max_points;
  int max_voxels;
  bool pad_with_mean;
};

template <class Real>
struct GroupedPoints {
  Real* voxels;              // [rows, max_points, channels]
  std::int32_t* indices;     // [rows, dimensions]
  std::int32_t* counts;      // [rows]
  std::int32_t* point_rows;  // [points]
};

template <class Key, class Real>
struct KeyPositions {
  PointGroups groups;
  Key outside;
  Matrix<const Real> points;
  Key* keys;
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t point) const {
    const int dim = groups.grid.dimensions();
    Key key = 0;
    bool inside = true;
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dim) continue;
      const double cell = along(axis, points.data[point * points.pitch + dim - 1 - axis]);
      inside &= is_finite(cell) && cell >= 0 && cell < groups.grid.shape[axis];
      key = key * groups.grid.shape[axis] + (inside ? static_cast<Key>(cell) : 0);
    }
    keys[point] = inside ? key : outside;
    order[point] = static_cast<std::int32_t>(point);
  }

  /// Rounding the quotient of doubles gives that of floats, whatever fast-math does to those.
  [[nodiscard]] SPVOX_HOST_DEVICE double along(int axis, Real position) const {
    if (!groups.in_float) return (position - groups.origin[axis]) / groups.size[axis];
    const float offset = static_cast<float>(position) - static_cast<float>(groups.origin[axis]);
    return static_cast<float>(offset / groups.size[axis]);
  }
};

/// A call takes one point, in sorted order.
template <class Key, class Real>
struct PlacePoints {
  PointGroups groups;
  SortedPoints<Key> sorted;
  const std::int32_t* arrivals;
  Matrix<const Real> points;
  GroupedPoints<Real> output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t point = sorted.order[i];
    const int first = first_of_run(static_cast<int>(i));
    const std::int64_t row = arrivals[sorted.order[first]] - 1;
    const bool kept = sorted.in_grid(i) && row < groups.max_voxels;
    output.point_rows[point] = kept ? static_cast<std::int32_t>(row) : -1;
    const int place = static_cast<int>(i) - first;
    if (!kept || place >= groups.max_points) return;

    Real* target = output.voxels + (row * groups.max_points + place) * points.pitch;
    for (int c = 0; c < points.pitch; ++c) target[c] = points.data[point * points.pitch + c];
    Key key = sorted.keys[i];
    if (place + 1 < groups.max_points && i + 1 < sorted.count && sorted.keys[i + 1] == key) return;
    output.counts[row] = place + 1;
    const int dim = groups.grid.dimensions();
    for (int axis = max_dimensions - 1; axis >= 0; --axis) {
      if (axis >= dim) continue;
      output.indices[row * dim + axis] = static_cast<std::int32_t>(key % groups.grid.shape[axis]);
      key /= groups.grid.shape[axis];
    }
  }

  /// Most runs are short, so the search gallops back.
  [[nodiscard]] SPVOX_HOST_DEVICE int first_of_run(int i) const {
    std::int64_t back = 1;
    while (back <= i && sorted.keys[i - back] == sorted.keys[i]) back *= 2;
    const auto from = static_cast<int>(greater<std::int64_t>(i - back + 1, 0));
    return from + lower_bound(sorted.keys + from, i - from, sorted.keys[i]);
  }
};

/// A call takes one channel of one voxel.
template <class Real>
struct PadWithMean {
  int max_points;
  int channels;
  GroupedPoints<Real> output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / channels;
    const int count = output.counts[row];
    Real* values = output.voxels + row * max_points * channels + i % channels;
    double sum = 0;
    for (std::int64_t place = 0; place < count; ++place) sum += values[place * channels];
    for (std::int64_t place = count; place < max_points; ++place)
      values[place * channels] = static_cast<Real>(sum / count);
  }
};

/// Waits once, and then calls `memory_for(rows)`.
template <class Real, class Device>
void group_points(const Device& device, Matrix<const Real> points, int count,
                  const PointGroups& groups,
                  const std::function<GroupedPoints<Real>(int)>& memory_for) {
  groups.grid.with_key_type([&]<class Key>(Key) {
    const auto outside = static_cast<Key>(groups.grid.cells());
    auto keys = allocate<Key>(device, count);
    auto order = allocate<std::int32_t>(device, count);
    for_each(device, count,
             KeyPositions<Key, Real>{groups, outside, points, keys.get(), order.get()});
    sort_by_key(device, keys, order, count, groups.grid.key_bits());
    const SortedPoints<Key> sorted{outside, outside, count, keys.get(), order.get()};
    const auto arrivals = allocate<std::int32_t>(device, count);
    for_each(device, count, MarkArrivals<Key>{sorted, arrivals.get()});
    const int found = count_marks("PointToVoxel", device, arrivals, count, {}).capacity;

    const std::int64_t rows = lesser(found, groups.max_voxels);
    const GroupedPoints<Real> output = memory_for(static_cast<int>(rows));
    if (rows > 0)
      fill_bytes(device, output.voxels, 0, rows * groups.max_points * points.pitch * sizeof(Real));
    for_each(device, count, PlacePoints<Key, Real>{groups, sorted, arrivals.get(), points, output});
    for_each(device, groups.pad_with_mean ? rows * points.pitch : 0,
             PadWithMean<Real>{groups.max_points, points.pitch, output});
  });
}

}  // namespace spvox::detail
