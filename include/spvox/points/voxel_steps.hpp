// The steps of voxelizing, each a loop body for both devices. They sort the points by cell, stably,
// so a voxel is a run of equal keys whose points are in input order.
#pragma once

#include <cstdint>

#include "spvox/core/portable.hpp"
#include "spvox/kernel/rows.hpp"
#include "spvox/sparse/grid.hpp"

namespace spvox::detail {

/// Points that fall in no cell get a key past the last cell, by cause.
inline constexpr int out_of_range_key = 0;
inline constexpr int not_finite_key = 1;
inline constexpr int unused_key = 2;

/// How many points were dropped, in device memory.
struct DropCounters {
  std::int32_t from_key[unused_key + 1];  // those with that key or a later one
  std::int32_t over_max_points;
  std::int32_t over_max_voxels;
};

/// Maps x, y, z to a cell. Its arrays are in that order.
struct Quantizer {
  float origin[3];
  double reciprocal[3];
  int extent[3];
  bool x_first;  // whether the grid is x, y, z; else it is z, y, x

  /// Gives the correctly rounded fp32 quotient `(position - origin) / size`. An fp32 division would
  /// not, under fast-math. A quotient of two floats is never within 2^-49 of a rounding boundary,
  /// and this product is within 2^-52 of the quotient, so both round to the same float.
  [[nodiscard]] SPVOX_HOST_DEVICE float quotient(float position, int axis) const {
    return static_cast<float>(static_cast<double>(position - origin[axis]) * reciprocal[axis]);
  }
};

/// By its bits, because fast-math folds `std::isfinite` to true.
SPVOX_HOST_DEVICE inline bool is_finite(float value) {
  return (bit_cast<std::uint32_t>(value) & 0x7f800000U) != 0x7f800000U;
}

/// Runs over the points of one sample.
template <class Key, class Points>
struct KeyPoints {
  Quantizer quantizer;
  Grid<3> grid;
  int sample;
  int first;  // the sample's first point in the batch
  Rows used;
  Points points;
  Key* keys;                    // [all points]
  std::int32_t* order;          // [all points]
  std::int32_t* sample_starts;  // [batch size]

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t point = first + i;
    keys[point] = point < used.count() ? key_of(point) : past_grid(unused_key);
    order[point] = static_cast<std::int32_t>(point);
    if (i == 0) sample_starts[sample] = first;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE Key past_grid(int cause) const {
    return static_cast<Key>(grid.cells() + cause);
  }

  [[nodiscard]] SPVOX_HOST_DEVICE Key key_of(std::int64_t point) const {
    const float position[] = {points(point, 0), points(point, 1), points(point, 2)};
    if (!(is_finite(position[0]) && is_finite(position[1]) && is_finite(position[2])))
      return past_grid(not_finite_key);
    std::int32_t cells[3];
    for (int axis = 0; axis < 3; ++axis) {
      const float cell = quantizer.quotient(position[axis], axis);
      if (cell < 0 || cell >= static_cast<float>(quantizer.extent[axis]))
        return past_grid(out_of_range_key);
      cells[axis] = static_cast<std::int32_t>(cell);
    }
    const bool x_first = quantizer.x_first;
    const std::int32_t index[] = {sample, cells[x_first ? 0 : 2], cells[1], cells[x_first ? 2 : 0]};
    return grid.pack<Key>(index);
  }
};

template <class Key>
struct SortedPoints {
  Grid<3> grid;
  int count;
  const Key* keys;
  const std::int32_t* order;

  [[nodiscard]] SPVOX_HOST_DEVICE bool in_grid(std::int64_t i) const {
    return keys[i] < static_cast<Key>(grid.cells());
  }

  [[nodiscard]] SPVOX_HOST_DEVICE bool starts_voxel(std::int64_t i) const {
    return in_grid(i) & (i == 0 || keys[i] != keys[i - 1]);
  }
};

/// Marks, in input order, the points that are the first of their voxel.
template <class Key>
struct MarkArrivals {
  SortedPoints<Key> sorted;
  std::int32_t* arrivals;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    arrivals[sorted.order[i]] = sorted.starts_voxel(i);
  }
};

/// Keeps the first `max_voxels` voxels of each sample, in the order that their points arrive.
template <class Key>
struct VoxelCap {
  SortedPoints<Key> sorted;
  int max_voxels;
  const std::int32_t* arrivals;  // the running sum of the marks; null if there is no cap
  const std::int32_t* sample_starts;

  /// `i` must be in the grid.
  [[nodiscard]] SPVOX_HOST_DEVICE bool keeps(std::int64_t i) const {
    if (!arrivals) return true;
    const Key key = sorted.keys[i];
    const int first_point = sorted.order[lower_bound(sorted.keys, sorted.count, key)];
    const int start = sample_starts[key / static_cast<Key>(volume(sorted.grid.shape))];
    return arrivals[first_point] - (start == 0 ? 0 : arrivals[start - 1]) <= max_voxels;
  }
};

/// Marks, in sorted order, the points that start a kept voxel, and counts the points in no cell.
template <class Key>
struct MarkVoxels {
  VoxelCap<Key> cap;
  std::int32_t* marks;
  DropCounters* dropped;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const SortedPoints<Key>& sorted = cap.sorted;
    const bool starts = sorted.starts_voxel(i);
    marks[i] = cap.arrivals ? starts && cap.keeps(i) : starts;
    if (sorted.in_grid(i) || (i > 0 && sorted.keys[i - 1] == sorted.keys[i])) return;
    for (int cause = 0; cause <= unused_key; ++cause) {
      const auto key = static_cast<Key>(sorted.grid.cells() + cause);
      const bool starts_tail = sorted.keys[i] >= key && (i == 0 || sorted.keys[i - 1] < key);
      if (starts_tail) dropped->from_key[cause] = sorted.count - static_cast<int>(i);
    }
  }
};

/// Copies the points that count towards each mean, which are the first of their run.
template <class Key, class Points>
struct PadPoints {
  SortedPoints<Key> sorted;
  int max_points;
  Points points;
  const std::int32_t* point_to_voxel;
  float* padded;  // [capacity, max_points, channels], zero

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t point = sorted.order[i];
    const std::int64_t voxel = point_to_voxel[point];
    if (voxel < 0) return;
    const auto window = static_cast<int>(lesser<std::int64_t>(i, max_points));
    const int place = window - lower_bound(sorted.keys + (i - window), window, sorted.keys[i]);
    if (place == max_points) return;
    float* target = padded + (voxel * max_points + place) * points.channels;
    for (int c = 0; c < points.channels; ++c) target[c] = points(point, c);
  }
};

/// Assigns each point to its voxel. The first point of a voxel also writes the voxel.
template <class Key, class Points>
struct FillVoxels {
  VoxelCap<Key> cap;
  int capacity;
  int max_points;
  Points points;
  const std::int32_t* voxels_so_far;  // the running sum of the marks
  Key* keys;                          // [capacity]
  float* means;                       // [capacity, channels]
  std::int32_t* point_counts;         // [capacity]
  std::int32_t* point_to_voxel;       // [points]
  DropCounters* dropped;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const SortedPoints<Key>& sorted = cap.sorted;
    const int voxel = voxels_so_far[i] - 1;
    const bool kept = sorted.in_grid(i) && voxel < capacity && cap.keeps(i);
    point_to_voxel[sorted.order[i]] = kept ? voxel : -1;
    if (!kept) {
      if (sorted.in_grid(i)) atomic_increment(dropped->over_max_voxels);
    } else if (sorted.starts_voxel(i)) {
      write_voxel(voxel, i);
    } else if (i >= max_points && sorted.keys[i - max_points] == sorted.keys[i]) {
      atomic_increment(dropped->over_max_points);
    }
  }

  SPVOX_HOST_DEVICE void write_voxel(std::int64_t voxel, std::int64_t first) const {
    const SortedPoints<Key>& sorted = cap.sorted;
    const auto most = lesser<std::int64_t>(max_points, sorted.count - first);
    int count = 1;
    while (count < most && sorted.keys[first + count] == sorted.keys[first]) ++count;
    // A few channels share each walk over the points, whose length is hard to predict.
    constexpr int together = 4;
    for (int channel = 0; channel < points.channels; channel += together) {
      double sums[together] = {};  // thousands of points can share a voxel
      for (int n = 0; n < count; ++n) {
        const int point = sorted.order[first + n];
        for (int i = 0; i < together; ++i)
          sums[i] += points(point, lesser(channel + i, points.channels - 1));
      }
      for (int i = 0; i < together; ++i) {
        if (channel + i >= points.channels) break;
        means[voxel * points.channels + channel + i] = static_cast<float>(sums[i] / count);
      }
    }
    keys[voxel] = sorted.keys[first];
    point_counts[voxel] = count;
  }
};

}  // namespace spvox::detail
