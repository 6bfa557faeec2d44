// The steps of voxelizing, each a loop body for both devices. They sort the points by cell, stably,
// so a voxel is a run of equal keys whose points are in input order.
#pragma once

#include <cstdint>

#include "spvox/core/portable.hpp"
#include "spvox/detail/cells/fixed_axes.hpp"
#include "spvox/detail/kernel/rows.hpp"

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

/// Where each sample's points start in the batch.
struct SampleStarts {
  int samples = 1;
  const std::int32_t* starts = nullptr;  // null for one sample

  [[nodiscard]] SPVOX_HOST_DEVICE int operator[](std::int64_t sample) const {
    return starts ? starts[sample] : 0;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE int sample_of(std::int64_t point) const {
    return starts ? lower_bound(starts, samples, static_cast<std::int32_t>(point + 1)) - 1 : 0;
  }
};

/// Copies some clouds to their place in the batch, and notes where they start. Their addresses
/// travel as kernel arguments, so that a graph can hold them.
struct JoinClouds {
  static constexpr int most = 128;

  int clouds;
  int channels;
  const float* sources[most];
  std::int32_t starts[most + 1];
  float* points;                // of the whole batch
  std::int32_t* sample_starts;  // of these clouds

  [[nodiscard]] std::int64_t calls() const { return greater(starts[clouds] - starts[0], clouds); }

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < clouds) sample_starts[i] = starts[i];
    const std::int64_t point = starts[0] + i;
    if (point >= starts[clouds]) return;
    const int cloud = SampleStarts{clouds, starts}.sample_of(point);
    const float* source = sources[cloud] + (point - starts[cloud]) * channels;
    for (int c = 0; c < channels; ++c) points[point * channels + c] = source[c];
  }
};

template <class Key, class Points>
struct KeyPoints {
  Quantizer quantizer;
  FixedGrid<3> grid;
  Key outside;  // the first key past the grid
  SampleStarts samples;
  Rows used;
  Points points;
  Key* keys;
  std::int32_t* order;  // may be null

  SPVOX_HOST_DEVICE void operator()(std::int64_t point) const {
    keys[point] = point < used.count() ? key_of(point) : past_grid(unused_key);
    if (order) order[point] = static_cast<std::int32_t>(point);
  }

  [[nodiscard]] SPVOX_HOST_DEVICE Key past_grid(int cause) const { return outside + cause; }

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
    auto key = static_cast<Key>(samples.sample_of(point));
    key = grid.append(key, 0, cells[x_first ? 0 : 2]);
    key = grid.append(key, 1, cells[1]);
    return grid.append(key, 2, cells[x_first ? 2 : 0]);
  }
};

template <class Key>
struct SortedPoints {
  Key cells;   // of the batch
  Key volume;  // of one sample
  int count;
  const Key* keys;
  const std::int32_t* order;

  [[nodiscard]] SPVOX_HOST_DEVICE bool in_grid(std::int64_t i) const { return keys[i] < cells; }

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
  SampleStarts sample_starts;

  /// `i` must be in the grid.
  [[nodiscard]] SPVOX_HOST_DEVICE bool keeps(std::int64_t i) const {
    if (!arrivals) return true;
    const Key key = sorted.keys[i];
    const int first_point = sorted.order[lower_bound(sorted.keys, sorted.count, key)];
    const int start = sample_starts[key / sorted.volume];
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
      const auto key = static_cast<Key>(sorted.cells + cause);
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

/// A covered sensor can put every point in one voxel. So each stretch of sorted points that lies
/// within one voxel is summed by a thread of its own, and the voxel's thread takes it in one step.
inline constexpr int stretch_points = 256;

template <class Key, class Points>
struct SumStretches {
  SortedPoints<Key> sorted;
  Points points;
  double* sums;  // [stretches, channels]

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t first = i / points.channels * stretch_points;
    if (!sorted.in_grid(first) || sorted.keys[first] != sorted.keys[first + stretch_points - 1])
      return;
    const auto channel = static_cast<int>(i % points.channels);
    double sum = 0;
    for (int n = 0; n < stretch_points; ++n) sum += points(sorted.order[first + n], channel);
    sums[i] = sum;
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
  const double* stretch_sums;         // null if no voxel can hold a stretch
  Key* keys;                          // [capacity]
  float* means;                       // [capacity, channels]
  std::int32_t* point_counts;         // [capacity]
  std::int32_t* point_to_voxel;       // [points]
  DropCounters* dropped;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const SortedPoints<Key>& sorted = cap.sorted;
    constexpr int lead = 32;  // neighbouring cells have points from all over the scan
    if (i + lead < sorted.count) prefetch<Cache::first>(points.start(sorted.order[i + lead]));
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
    const Key key = sorted.keys[first];
    const int most = lesser(max_points, sorted.count - static_cast<int>(first));
    int count = 1;
    while (count < lesser(most, stretch_points) && sorted.keys[first + count] == key) ++count;
    if (count == stretch_points) count = lower_bound<Key>(sorted.keys + first, most, key + 1);
    // A few channels share each walk over the points, whose length is hard to predict.
    constexpr int together = 4;
    for (int channel = 0; channel < points.channels; channel += together) {
      double sums[together] = {};  // thousands of points can share a voxel
      for (int n = 0; n < count; ++n) {
        if (count - n >= stretch_points && (first + n) % stretch_points == 0) {
          const double* whole = stretch_sums + (first + n) / stretch_points * points.channels;
          for (int i = 0; i < together; ++i)
            sums[i] += whole[lesser(channel + i, points.channels - 1)];
          n += stretch_points - 1;
          continue;
        }
        const int point = sorted.order[first + n];
        for (int i = 0; i < together; ++i)
          sums[i] += points(point, lesser(channel + i, points.channels - 1));
      }
      for (int i = 0; i < together; ++i) {
        if (channel + i >= points.channels) break;
        means[voxel * points.channels + channel + i] = static_cast<float>(sums[i] / count);
      }
    }
    keys[voxel] = key;
    point_counts[voxel] = count;
  }
};

}  // namespace spvox::detail
