// The shape of the work that one block of the convolution does, and its shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "spvox/core/feature_type.hpp"
#include "spvox/detail/cuda/conv/fragments.cuh"
#include "spvox/detail/cuda/conv/hopper.cuh"
#include "spvox/detail/cuda/launch.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"

// The shared memory of sm_75 holds fewer blocks, which leaves each more registers.
#if __CUDA_ARCH__ == 750
#define SPVOX_BLOCKS(Tile) ((Tile::blocks + 1) / 2)
#else
#define SPVOX_BLOCKS(Tile) Tile::blocks
#endif

// A kernel on `wgmma` is empty for any other target, and takes only one warp there. That tells the
// host which code a GPU runs.
#define SPVOX_HAS_CODE(Tile) (SPVOX_HAS_WGMMA || !Tile::by_warpgroups)
#define SPVOX_TILE_BOUNDS(Tile) \
  __launch_bounds__(SPVOX_HAS_CODE(Tile) ? Tile::threads : warp_size, SPVOX_BLOCKS(Tile))

namespace spvox::detail {

/// A step of the main loop covers this many chunks of each row: one 128-byte line.
inline constexpr int step_chunks = 8;

inline constexpr int chunk_bytes = sizeof(Chunk);
inline constexpr int line_bytes = step_chunks * chunk_bytes;

/// The shared memory that its launch gave this block.
template <class Shared>
__device__ Shared& tile_memory() {
  extern __shared__ __align__(swizzle_span) Chunk launched_memory[];
  return *reinterpret_cast<Shared*>(launched_memory);
}

/// `value`, held in a register from here on. ptxas would otherwise derive it from `threadIdx` again
/// in every step of the main loop; it cannot see through a shuffle. The whole warp must call this.
__device__ inline unsigned kept_in_register(unsigned value) {
  return __shfl_sync(all_lanes, value, lane_id());
}

/// A chunk in an array of lines in shared memory. Chunk `c` of line `l` lies at `c ^ (l % 8)`, so a
/// whole line, and one chunk from each of 8 consecutive lines, both cover all the banks once.
///
/// A thread works out its first chunk once, and reaches each of its others with an XOR or a
/// constant.
class Swizzled {
 public:
  __device__ Swizzled(const void* lines, int line, int chunk)
      : address_(kept_in_register(shared_address(lines) + line * line_bytes +
                                  (chunk ^ (line % 8)) * chunk_bytes)) {}

  /// The same chunk in another stage.
  [[nodiscard]] __device__ Swizzled shifted(int bytes) const { return Swizzled(address_ + bytes); }

  /// The chunk `lines` down and `chunks` along. Neither sum may carry within its low three bits.
  [[nodiscard]] __device__ SharedAddress at(int lines, int chunks) const {
    return (address_ ^ ((chunks ^ (lines % 8)) * chunk_bytes)) + lines * line_bytes;
  }

 private:
  __device__ explicit Swizzled(SharedAddress address) : address_(address) {}

  SharedAddress address_;
};

/// A block computes `Rows` outputs by `Cols` channels, and each of its warps `WarpRows` by
/// `WarpCols` of them, with `Stages` steps in shared memory at a time. The compiler may use the
/// registers that `Blocks` of them leave on a multiprocessor.
template <int Rows, int Cols, int WarpRows, int WarpCols, int Stages, int Blocks>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int warp_rows = WarpRows;
  static constexpr int warp_cols = WarpCols;
  static constexpr int stages = Stages;
  static constexpr int blocks = Blocks;
  static constexpr bool by_warpgroups = false;
  static constexpr int warps = (Rows / WarpRows) * (Cols / WarpCols);
  static constexpr int threads = warps * warp_size;
  static constexpr int neighbor_pitch = Rows + 4;  // spreads the taps over the banks
  /// Whether a warp sits out the steps in which its own rows have no input. In a short tile, or
  /// with tall warps, too few do to pay for asking.
  static constexpr bool skips = Rows >= 128 && WarpRows <= 32;
  static_assert(WarpRows % 16 == 0 && WarpCols % 16 == 0 && Stages >= 2);

  /// The operands of one step.
  struct alignas(line_bytes) Stage {
    Chunk inputs[Rows][step_chunks];
    Chunk weights[Cols][step_chunks];  // a line for each output channel
  };

  struct Shared {
    Stage stages[Stages];
    std::int32_t output_rows[Rows];  // -1 past the last output
    std::uint32_t taps_of_warp[warps];
    CopyBarrier weights_arrived[Stages];  // for bulk copies
    /// For the current word of taps.
    alignas(Chunk) std::int32_t neighbors[taps_per_word][neighbor_pitch];
  };

  /// Leaves out the neighbours of taps that do not exist, which can make room for another block.
  static constexpr int shared_bytes(int taps) {
    return offsetof(Shared, neighbors) + lesser(taps, taps_per_word) * sizeof(Shared::neighbors[0]);
  }

  /// Within the block's group.
  __device__ static int first_channel() { return static_cast<int>(blockIdx.y) * Cols; }
};

/// A tile for `wgmma`: each warpgroup takes 64 of its rows, in all their columns.
template <int Rows, int Cols, int Stages, int Blocks>
struct WarpgroupTile : Tile<Rows, Cols, warpgroup_rows / warpgroup_warps, Cols, Stages, Blocks> {
  static constexpr bool by_warpgroups = true;
  static_assert(Rows % warpgroup_rows == 0 && Stages >= 3 && Stages <= 4);
};

/// The most channels that a lane finishes at once. A whole chunk of int8 would spill registers.
template <class Output>
inline constexpr int output_run = lesser<int>(chunk_bytes / sizeof(Output), 8);

/// A warp's part of a tile.
template <class Types, class Tile>
struct WarpSums : SumFragments<typename Types::Sum, Tile::warp_rows, Tile::warp_cols> {
  /// Weights are staged so that a lane's columns are runs of this many consecutive channels. It
  /// stores a run at once, with no pass through shared memory.
  static constexpr int run = lesser(output_run<typename Types::Output>, Tile::warp_cols / 4);

  __device__ static int channel_of_column(int column) {
    return WarpSums::template in_runs<run>(column);
  }

  __device__ static int first_row() {
    return warp_id() % (Tile::rows / Tile::warp_rows) * Tile::warp_rows;
  }

  __device__ static int first_column() {
    return warp_id() / (Tile::rows / Tile::warp_rows) * Tile::warp_cols;
  }
};

}  // namespace spvox::detail
