// The voxelizer as spconv has it: 1 to 4 axes, padded points, and voxels in order of arrival.
//
// A GPU sorts the points as voxel_steps.hpp does, and the running count of first points is then
// each voxel's row. The host takes them in turn through a hash table.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <type_traits>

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
  std::int64_t* point_rows;  // [points]
};

template <class Key, class Real>
struct KeyPositions {
  PointGroups groups;
  Key outside;
  Matrix<const Real> points;
  Key* keys;
  std::int32_t* order;  // may be null

  SPVOX_HOST_DEVICE void operator()(std::int64_t point) const {
    const int dim = groups.grid.dimensions();
    Key key = 0;
    bool inside = true;
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dim) continue;
      double cell = along(axis, points.data[point * points.pitch + dim - 1 - axis]);
      if (groups.grid.fitted) cell = ::floor(cell) - groups.grid.first[axis];
      inside &= is_finite(cell) && cell >= 0 && cell < groups.grid.shape[axis];
      key = key * groups.grid.shape[axis] + static_cast<std::int32_t>(inside ? cell : 0);
    }
    keys[point] = inside ? key : outside;
    if (order) order[point] = static_cast<std::int32_t>(point);
  }

  /// Rounding the quotient of doubles gives that of floats, whatever fast-math does to those.
  [[nodiscard]] SPVOX_HOST_DEVICE double along(int axis, Real position) const {
    if (!groups.in_float) return (position - groups.origin[axis]) / groups.size[axis];
    const float offset = static_cast<float>(position) - static_cast<float>(groups.origin[axis]);
    return static_cast<float>(offset / groups.size[axis]);
  }
};

/// Each has room for every point.
template <class Key>
struct Arrivals {
  std::int32_t* rows;    // of each point's voxel, or -1
  std::int32_t* places;  // of each point in its voxel
  std::int32_t* totals;  // the points of each voxel
  Key* keys;             // of each voxel
};

template <class Key>
struct ArrivalBuffers {
  Buffer<std::int32_t> words;
  Buffer<Key> keys;
  std::int64_t count;

  template <class Device>
  ArrivalBuffers(const Device& device, std::int64_t points)
      : words(allocate<std::int32_t>(device, 3 * points)),
        keys(allocate<Key>(device, points)),
        count(points) {}

  [[nodiscard]] Arrivals<Key> view() const {
    return {words.get(), words.get() + count, words.get() + 2 * count, keys.get()};
  }
};

/// A call takes one point, in sorted order.
template <class Key>
struct NumberSorted {
  SortedPoints<Key> sorted;
  const std::int32_t* so_far;
  Arrivals<Key> found;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const int first = first_of_run(static_cast<int>(i));
    const int row = found.rows[sorted.order[i]] =
        sorted.in_grid(i) ? so_far[sorted.order[first]] - 1 : -1;
    const int place = found.places[sorted.order[i]] = static_cast<int>(i) - first;
    if (row < 0 || (i + 1 < sorted.count && sorted.keys[i + 1] == sorted.keys[i])) return;
    found.totals[row] = place + 1;
    found.keys[row] = sorted.keys[i];
  }

  /// Most runs are short, so the search gallops back.
  [[nodiscard]] SPVOX_HOST_DEVICE int first_of_run(int i) const {
    std::int64_t back = 1;
    while (back <= i && sorted.keys[i - back] == sorted.keys[i]) back *= 2;
    const auto from = static_cast<int>(greater<std::int64_t>(i - back + 1, 0));
    return from + lower_bound(sorted.keys + from, i - from, sorted.keys[i]);
  }
};

/// Gives the number of voxels. `slots` are zero, and at least half as many again as the points.
template <class Key>
int number_in_turn(const Key* keys, int count, Key outside, std::int32_t* slots, int slot_bits,
                   const Arrivals<Key> found) {
  const std::uint64_t last = (std::uint64_t{1} << slot_bits) - 1;
  int voxels = 0;
  for (int point = 0; point < count; ++point) {
    const Key key = keys[point];
    found.rows[point] = -1;
    if (key == outside) continue;
    std::uint64_t slot = key * std::uint64_t{0x9e3779b97f4a7c15} >> (64 - slot_bits);
    // The steps grow, so that no pattern of cells makes long runs.
    for (int step = 1; slots[slot] != 0 && found.keys[slots[slot] - 1] != key; ++step)
      slot = (slot + step) & last;
    if (slots[slot] == 0) {
      found.keys[voxels] = key;
      found.totals[voxels] = 0;
      slots[slot] = ++voxels;
    }
    const int row = found.rows[point] = slots[slot] - 1;
    found.places[point] = found.totals[row]++;
  }
  return voxels;
}

/// Gives the number of voxels.
template <class Key, class Real, class Device>
int number_points(const Device& device, Matrix<const Real> points, int count,
                  const PointGroups& groups, const Arrivals<Key>& found) {
  constexpr bool on_host = std::is_base_of_v<HostPolicy, Device>;
  const auto outside = static_cast<Key>(groups.grid.cells());
  auto keys = allocate<Key>(device, count);
  auto order = allocate<std::int32_t>(device, on_host ? 0 : count);
  for_each(device, count,
           KeyPositions<Key, Real>{groups, outside, points, keys.get(), order.get()});
  if constexpr (on_host) {
    const auto bits = static_cast<int>(std::bit_width(std::uint64_t{3} * count / 2 + 1));
    const auto slots = allocate_zeros<std::int32_t>(device, std::int64_t{1} << bits);
    return number_in_turn(keys.get(), count, outside, slots.get(), bits, found);
  } else {
    sort_by_key(device, keys, order, count, groups.grid.key_bits());
    const SortedPoints<Key> sorted{outside, outside, count, keys.get(), order.get()};
    const auto so_far = allocate<std::int32_t>(device, count);
    for_each(device, count, MarkArrivals<Key>{sorted, so_far.get()});
    const int voxels = count_marks("PointToVoxel", device, so_far, count, {}).capacity;
    for_each(device, count, NumberSorted<Key>{sorted, so_far.get(), found});
    return voxels;
  }
}

/// A call takes one point, and the voxel of that number if there is one.
template <class Key, class Real>
struct PlacePoints {
  PointGroups groups;
  int voxels;
  Arrivals<Key> found;
  Matrix<const Real> points;
  GroupedPoints<Real> output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < voxels) describe_voxel(i);
    const int row = found.rows[i] < voxels ? found.rows[i] : -1;
    output.point_rows[i] = row;
    if (row < 0 || found.places[i] >= groups.max_points) return;
    Real* target =
        output.voxels + (std::int64_t{row} * groups.max_points + found.places[i]) * points.pitch;
    for (int c = 0; c < points.pitch; ++c) target[c] = points.data[i * points.pitch + c];
  }

  SPVOX_HOST_DEVICE void describe_voxel(std::int64_t row) const {
    output.counts[row] = lesser(found.totals[row], groups.max_points);
    const int dim = groups.grid.dimensions();
    Key key = found.keys[row];
    for (int axis = max_dimensions - 1; axis >= 0; --axis) {
      if (axis >= dim) continue;
      output.indices[row * dim + axis] = static_cast<std::int32_t>(key % groups.grid.shape[axis]);
      key /= groups.grid.shape[axis];
    }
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
    const ArrivalBuffers<Key> memory(device, count);
    const Arrivals<Key> found = memory.view();
    const std::int64_t rows =
        lesser(number_points(device, points, count, groups, found), groups.max_voxels);
    const GroupedPoints<Real> output = memory_for(static_cast<int>(rows));
    if (rows > 0)
      fill_bytes(device, output.voxels, 0, rows * groups.max_points * points.pitch * sizeof(Real));
    for_each(device, count,
             PlacePoints<Key, Real>{groups, static_cast<int>(rows), found, points, output});
    for_each(device, groups.pad_with_mean ? rows * points.pitch : 0,
             PadWithMean<Real>{groups.max_points, points.pitch, output});
  });
}

}  // namespace spvox::detail
