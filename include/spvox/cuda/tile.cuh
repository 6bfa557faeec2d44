// The shape of the work that one block of the convolution does, and its shared memory.
#pragma once

#include <cstdint>

#include "spvox/core/half.hpp"
#include "spvox/cuda/launch.cuh"
#include "spvox/cuda/neighbors.cuh"
#include "spvox/cuda/ptx.cuh"

namespace spvox::detail {

/// A step of the main loop covers this many chunks of each row: one 128-byte line.
inline constexpr int step_chunks = 8;

/// Output rows are gathered, multiplied and skipped in groups of this many.
inline constexpr int group_rows = 16;

/// `Height` lines of chunks. Each line is permuted by its number, so that a whole line, and one
/// chunk from each of 8 consecutive lines, both cover all the banks once.
template <int Height>
struct Swizzled {
  Chunk chunks[Height][step_chunks];

  __device__ Chunk* at(int line, int chunk) { return &chunks[line][chunk ^ (line & 7)]; }
  __device__ const Chunk* at(int line, int chunk) const {
    return &chunks[line][chunk ^ (line & 7)];
  }
};

/// A block computes `Rows` outputs by `Cols` channels, and each of its warps `WarpRows` by
/// `WarpCols` of them, with `Stages` steps in shared memory at a time.
template <int Rows, int Cols, int WarpRows, int WarpCols, int Stages>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int warp_rows = WarpRows;
  static constexpr int warp_cols = WarpCols;
  static constexpr int stages = Stages;
  static constexpr int groups = Rows / group_rows;
  static constexpr int warps = (Rows / WarpRows) * (Cols / WarpCols);
  static constexpr int threads = warps * warp_size;
  static_assert(groups % warps == 0, "each warp gathers whole groups");
  static_assert(WarpRows % group_rows == 0 && WarpCols % 16 == 0 && Stages >= 2);

  /// The operands of one step.
  struct Stage {
    Swizzled<Rows> inputs;
    Swizzled<Cols> weights;  // a line for each output channel
  };

  struct Shared {
    Stage stages[Stages];
    /// For the current word of taps. The padding spreads the taps over the banks.
    alignas(Chunk) std::int32_t neighbors[taps_per_word][Rows + 4];
    alignas(Chunk) std::int32_t output_rows[Rows];  // -1 past the last output
    std::uint32_t live[Stages][groups];             // whether a group has any input in that step
    std::uint32_t taps_of_warp[warps];
  };
};

/// A warp's sums, laid out as `mma.sync` leaves them: in each block of 16 rows by 8 columns, lane
/// `l` holds rows `l / 4` and `l / 4 + 8` of columns `2 * (l % 4)` and the next.
template <class T, class Tile>
struct WarpSums {
  static constexpr int groups = Tile::warp_rows / group_rows;
  static constexpr int blocks = Tile::warp_cols / 8;

  /// Weights are staged so that a lane's columns in consecutive blocks are this many consecutive
  /// channels. It stores them at once, with no pass through shared memory.
  static constexpr int run = lesser<int>(sizeof(Chunk) / sizeof(T), 2 * blocks);

  __device__ static int channel_of_column(int column) {
    constexpr int span = 4 * run;
    return column / span * span + column % 8 / 2 * run + column % span / 8 * 2 + column % 2;
  }

  __device__ static int first_row() {
    return warp_id() % (Tile::rows / Tile::warp_rows) * Tile::warp_rows;
  }

  __device__ static int first_column() {
    return warp_id() / (Tile::rows / Tile::warp_rows) * Tile::warp_cols;
  }

  Accumulator<T> values[groups][blocks][4] = {};
};

}  // namespace spvox::detail
