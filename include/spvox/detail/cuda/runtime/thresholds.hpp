// When CUDA takes which path. conv/tuning.cuh has the tiles.
//
// These values rest on a simulator's counts alone. They are variables of a `GpuState` so that tests
// can reach each path, and bench/cpp/alternatives.cuh can time each. Only the split of the taps,
// `warpgroups` and the gradient's tile bear on the bits of a result.
#pragma once

#include <cstdint>
#include <optional>

namespace spvox::detail {

struct Thresholds {
  /// A bitmap of the whole grid serves up to this many cells for each row, and one of two levels up
  /// to the next. Either takes at most 256 bytes a row to clear. Sparser grids are sorted.
  int flat_map_cells = 1024;
  int two_level_map_cells = 32 * 1024;
  /// A point passes through up to `max_points` atomics, so fuller voxels are sorted.
  int mapped_max_points = 32;
  /// Whether the pairs that a model announces share their launches.
  bool pairs_together = true;
  /// The rows of this many segments are ordered as one. More would scatter a tile's inputs beyond
  /// the cache.
  int merged_segments = 32;
  /// A layer has its rows sorted by all their taps if rows times inputs times outputs come to this.
  /// The sort takes eight launches, once for all the layers on those pairs.
  std::int64_t fine_order_work = std::int64_t{1} << 29;
  /// Capacities are generous, and the sort takes all of one. So this many of its rows count as one.
  int capacity_slack = 8;
  /// The sort keeps apart groups of two to this power rows, for the cache's sake.
  int fine_order_bits = 18;

  /// Three blocks share the taps of a tile if an output has at least this many weights, and there
  /// are at most this many output values for each multiprocessor.
  int split_depth = 4096;
  int split_outputs = 8192;

  /// Whether sm_90 uses `wgmma`, and whether its kernels start beside those before them.
  bool warpgroups = true;
  bool early_launches = true;

  /// The row of its table to take whatever the layer. A tile that does not fit gives way to the
  /// next.
  std::optional<int> tile{};
  std::optional<int> gradient_tile{};
};

}  // namespace spvox::detail
