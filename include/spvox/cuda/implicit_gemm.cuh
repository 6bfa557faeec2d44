// Sparse convolution as a masked implicit GEMM.
//
// A block owns a tile of outputs. Its inner dimension is the input channels of only those taps that
// one of its outputs has, laid end to end, so a step covers several taps of a narrow layer or part
// of one tap of a wide one. Steps flow through a ring of stages in shared memory: while warps
// multiply one, the gathers for the next ones are in flight.
#pragma once

#include <cstdint>

#include "spvox/core/conv_problem.hpp"
#include "spvox/cuda/multiply.cuh"
#include "spvox/cuda/ptx.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

template <class T>
struct GemmArguments {
  Rows rows;
  int taps;
  int input_chunks;               // in a row of `input`
  int tap_chunks;                 // in a line of `filter`: `input_chunks`, or one more of zeros
  const Chunk* input;             // [input rows, input_chunks]
  const Chunk* filter;            // [taps, output channels, tap_chunks]
  const std::int32_t* neighbors;  // [rows, taps]
  const std::int32_t* schedule;   // [rows]
  Epilogue<T> epilogue;
  bool aligned_rows;  // whether output and residual rows start on chunks
};

/// A thread's place along the inner dimension. Thread `t` copies chunk `t % 8` of every step.
class TapCursor {
 public:
  __device__ TapCursor(std::uint32_t taps, int tap_chunks) : taps_(taps), tap_chunks_(tap_chunks) {
    advance(lane_id() % step_chunks);
  }

  [[nodiscard]] __device__ bool done() const { return taps_ == 0; }
  /// Within the word. When done, it is some tap that exists.
  [[nodiscard]] __device__ int tap() const {
    return greater(__ffs(static_cast<int>(taps_)) - 1, 0);
  }
  [[nodiscard]] __device__ int chunk() const { return chunk_; }

  __device__ void advance(int chunks) {
    chunk_ += chunks;
#pragma unroll 1
    for (; chunk_ >= tap_chunks_; chunk_ -= tap_chunks_) taps_ &= taps_ - 1;
  }

 private:
  std::uint32_t taps_;
  int tap_chunks_;
  int chunk_ = 0;
};

template <class T, class Tile>
class BlockGemm {
 public:
  __device__ BlockGemm(const GemmArguments<T>& arguments, typename Tile::Shared& shared)
      : in_(arguments), shared_(shared) {}

  __device__ void run() {
    const int first_slot = static_cast<int>(blockIdx.x) * Tile::rows;
    const int slots = in_.rows.count() - first_slot;
    if (slots <= 0) return;
    for (int slot = thread_id(); slot < Tile::rows; slot += Tile::threads) {
      shared_.output_rows[slot] = slot < slots ? in_.schedule[first_slot + slot] : -1;
    }
    for (int first_tap = 0; first_tap < in_.taps; first_tap += taps_per_word) {
      __syncthreads();
      accumulate(first_tap, stage_neighbors(first_tap));
    }
    store();
  }

 private:
  using Sums = WarpSums<T, Tile>;
  using Four = Pack<std::int32_t, 4>;

  static constexpr int groups_per_warp = Tile::groups / Tile::warps;

  __device__ static int gathered_group(int i) { return i * Tile::warps + warp_id(); }
  __device__ static int first_channel() { return static_cast<int>(blockIdx.y) * Tile::cols; }

  /// Brings a word of the tile's neighbours into shared memory, one tap to a lane, and returns the
  /// taps that any output has.
  __device__ std::uint32_t stage_neighbors(int first_tap) {
    const int tap = first_tap + lane_id();
    int common_sign = -1;
    SPVOX_UNROLL
    for (int i = 0; i < groups_per_warp * group_rows; i += 4) {
      const int slot = gathered_group(i / group_rows) * group_rows + i % group_rows;
      const Four rows = Four::load(shared_.output_rows + slot);
      Four neighbors;
      SPVOX_UNROLL
      for (int j = 0; j < 4; ++j) {
        const bool exists = rows[j] >= 0 && tap < in_.taps;
        neighbors[j] = exists ? __ldg(in_.neighbors + std::int64_t{rows[j]} * in_.taps + tap) : -1;
        common_sign &= neighbors[j];
      }
      neighbors.store(shared_.neighbors[lane_id()] + slot);
    }
    const std::uint32_t warp_taps = __ballot_sync(all_lanes, common_sign >= 0);
    if (lane_id() == 0) shared_.taps_of_warp[warp_id()] = warp_taps;
    __syncthreads();
    std::uint32_t taps = 0;
    SPVOX_UNROLL
    for (const std::uint32_t some : shared_.taps_of_warp) taps |= some;
    return taps;
  }

  __device__ void accumulate(int first_tap, std::uint32_t taps) {
    const int steps = ceil_div(__popc(taps) * in_.tap_chunks, step_chunks);
    TapCursor cursor(taps, in_.tap_chunks);
    const auto fetch = [&](int step, int stage) {
      if (step < steps) {
        gather_inputs(stage, cursor);
        copy_weights(stage, cursor, first_tap);
        cursor.advance(step_chunks);
      }
      commit_copies();  // even when empty, so that the count of pending groups holds
    };

    SPVOX_UNROLL
    for (int step = 0; step < Tile::stages - 1; ++step) fetch(step, step);
    for (int step = 0, stage = 0, spent = Tile::stages - 1; step < steps; ++step) {
      wait_for_copies<Tile::stages - 2>();
      __syncthreads();  // `stage` has arrived, and no warp still reads `spent`
      fetch(step + Tile::stages - 1, spent);
      multiply(stage);
      spent = stage;
      stage = stage + 1 == Tile::stages ? 0 : stage + 1;
    }
  }

  /// Eight lanes copy a line, for four rows in turn. A group with no input at all copies nothing.
  __device__ void gather_inputs(int stage, const TapCursor& cursor) {
    const bool in_row = !cursor.done() && cursor.chunk() < in_.input_chunks;
    const Chunk* column = in_.input + cursor.chunk();
    SPVOX_UNROLL
    for (int i = 0; i < groups_per_warp; ++i) {
      const int slot = gathered_group(i) * group_rows + lane_id() / step_chunks * 4;
      const Four rows = Four::load(shared_.neighbors[cursor.tap()] + slot);
      const bool any = in_row && (rows[0] & rows[1] & rows[2] & rows[3]) >= 0;
      const bool live = __any_sync(all_lanes, any);
      if (lane_id() == 0) shared_.live[stage][gathered_group(i)] = live;
      if (!live) continue;
      SPVOX_UNROLL
      for (int j = 0; j < 4; ++j) {
        copy_async(shared_.stages[stage].inputs.at(slot + j, lane_id() % step_chunks),
                   column + std::int64_t{greater(rows[j], 0)} * in_.input_chunks,
                   in_row && rows[j] >= 0);
      }
    }
  }

  __device__ void copy_weights(int stage, const TapCursor& cursor, int first_tap) {
    constexpr int lines_per_pass = Tile::threads / step_chunks;
    const int channels = in_.epilogue.channels;
    const Chunk* column = in_.filter + cursor.chunk() +
                          std::int64_t{first_tap + cursor.tap()} * (channels * in_.tap_chunks);
    SPVOX_UNROLL
    for (int first = 0; first < Tile::cols; first += lines_per_pass) {
      const int line = first + thread_id() / step_chunks;
      if (lines_per_pass > Tile::cols && line >= Tile::cols) break;
      // Columns past the last channel repeat it; nothing stores them.
      const int channel = lesser(first_channel() + Sums::channel_of_column(line), channels - 1);
      copy_async(shared_.stages[stage].weights.at(line, lane_id() % step_chunks),
                 column + channel * in_.tap_chunks, !cursor.done());
    }
  }

  __device__ void multiply(int stage) {
    bool live[Sums::groups];
    bool any = false;
    SPVOX_UNROLL
    for (int group = 0; group < Sums::groups; ++group) {
      live[group] = shared_.live[stage][Sums::first_row() / group_rows + group];
      any |= live[group];
    }
    if (any) Multiplier<T>::template step<Tile>(sums_, shared_.stages[stage], live);
  }

  __device__ void store() const {
    SPVOX_UNROLL
    for (int i = 0; i < 2 * Sums::groups; ++i) {
      const int row = shared_.output_rows[Sums::first_row() + i * 8 + lane_id() / 4];
      if (row < 0) continue;
      SPVOX_UNROLL
      for (int block = 0; block < Sums::blocks; block += Sums::run / 2) {
        Run run;
        SPVOX_UNROLL
        for (int j = 0; j < Sums::run; ++j) {
          run[j] = sums_.values[i / 2][block + j / 2][i % 2 * 2 + j % 2];
        }
        const int column = Sums::first_column() + block * 8 + lane_id() % 4 * 2;
        store_run(run, row, first_channel() + Sums::channel_of_column(column));
      }
    }
  }

  using Run = Pack<Accumulator<T>, Sums::run>;

  __device__ void store_run(Run run, int row, int channel) const {
    const int end = lesser(channel + Sums::run, in_.epilogue.channels);
    if (in_.aligned_rows) {
      if (channel < end) in_.epilogue.store(run, row, channel);
      return;
    }
    // Shifting the values down keeps them in registers, where indexing them would not.
#pragma unroll 1
    for (; channel < end; ++channel) {
      in_.epilogue.store(Pack<Accumulator<T>, 1>{run[0]}, row, channel);
      SPVOX_UNROLL
      for (int j = 1; j < Sums::run; ++j) run[j - 1] = run[j];
    }
  }

  const GemmArguments<T>& in_;
  typename Tile::Shared& shared_;
  Sums sums_;
};

template <class T, class Tile>
static __global__ void __launch_bounds__(Tile::threads)
    implicit_gemm_kernel(const GemmArguments<T> arguments) {
  extern __shared__ Chunk shared_memory[];
  BlockGemm<T, Tile>(arguments, *reinterpret_cast<typename Tile::Shared*>(shared_memory)).run();
}

template <class Tile, class T>
void launch_implicit_gemm(const Cuda& gpu, const GemmArguments<T>& arguments) {
  launch(gpu, implicit_gemm_kernel<T, Tile>,
         {.blocks = ceil_div(arguments.rows.capacity, Tile::rows),
          .threads = Tile::threads,
          .blocks_y = ceil_div(arguments.epilogue.channels, Tile::cols),
          .shared_bytes = sizeof(typename Tile::Shared)},
         arguments);
}

}  // namespace spvox::detail
