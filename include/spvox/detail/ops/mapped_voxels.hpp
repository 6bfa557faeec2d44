// The last steps of voxelizing on a device that lists each voxel's first points without a sort.
#pragma once

#include <cstdint>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/ops/voxel_steps.hpp"

namespace spvox::detail {

struct VoxelMembers {
  Rows rows;
  int max_points;
  const std::uint32_t* points;  // [capacity, max_points]

  [[nodiscard]] SPVOX_HOST_DEVICE std::uint32_t at(std::int64_t voxel, int place) const {
    return points[voxel * max_points + place];
  }
};

/// Counts a point that no mean covers, by its cause.
struct CountDropped {
  VoxelMembers members;
  std::uint32_t cells;
  const std::uint32_t* keys;
  const std::int32_t* point_to_voxel;
  DropCounters* dropped;

  SPVOX_HOST_DEVICE void operator()(std::int64_t point) const {
    if (const int voxel = point_to_voxel[point]; voxel >= 0) {
      if (point > std::int64_t{members.at(voxel, members.max_points - 1)})
        atomic_increment(dropped->over_max_points);
    } else if (keys[point] < cells) {
      atomic_increment(dropped->over_max_voxels);
    } else if (keys[point] != cells + unused_key) {
      atomic_increment(dropped->from_key[out_of_range_key]);
      if (keys[point] == cells + not_finite_key)
        atomic_increment(dropped->from_key[not_finite_key]);
    }
  }
};

/// Writes one channel of one voxel. It adds in the order that `FillVoxels` does, for the same bits.
template <class Points>
struct AverageMembers {
  VoxelMembers members;
  Points points;
  float* means;                // [capacity, channels]
  std::int32_t* point_counts;  // [capacity]
  float* padded;               // [capacity, max_points, channels], zero; or null

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t voxel = i / points.channels;
    if (voxel >= members.rows.count()) return;
    const auto channel = static_cast<int>(i - voxel * points.channels);
    double sum = 0;
    int count = 0;
    for (; count < members.max_points && members.at(voxel, count) != no_member; ++count) {
      const float value = points(members.at(voxel, count), channel);
      sum += value;
      if (padded) padded[(voxel * members.max_points + count) * points.channels + channel] = value;
    }
    means[i] = static_cast<float>(sum / count);
    if (channel == 0) point_counts[voxel] = count;
  }
};

}  // namespace spvox::detail
