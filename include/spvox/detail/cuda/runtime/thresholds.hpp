// When CUDA takes which path. conv/tuning.cuh has the tiles.
//
// These values rest on a simulator's counts alone. They are variables of a `GpuState` so that tests
// can reach each path, and bench/cpp/alternatives.cuh can time each. Only the split of the taps and
// the gradient's tile bear on the bits of a result.
#pragma once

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

  /// Three blocks share the taps of a tile if an output has at least this many weights, and there
  /// are at most this many output values for each multiprocessor.
  int split_depth = 4096;
  int split_outputs = 8192;

  /// The row of its table to take whatever the layer. A tile that does not fit gives way to the
  /// next.
  std::optional<int> tile{};
  std::optional<int> gradient_tile{};
};

}  // namespace spvox::detail
