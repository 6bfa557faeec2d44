// One step of the convolution for one warp: its sums plus staged inputs times staged weights.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/cuda/ptx.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

/// The first chunks of a stage that a lane reads.
struct LaneOperands {
  Swizzled inputs;
  Swizzled weights;

  [[nodiscard]] __device__ LaneOperands shifted(int bytes) const {
    return {inputs.shifted(bytes), weights.shifted(bytes)};
  }
};

/// Each tap is padded to a multiple of the input channels that one instruction takes. So none mixes
/// two taps, and a row's bits do not depend on the rest of its tile.
template <class T>
inline constexpr int tap_multiple = (is_narrow<T> ? 2 : 1) * chunk_bytes / sizeof(T);

template <class T>
struct TensorCores {
  __device__ static int place() { return lane_id(); }

  template <class Sums, class Stage>
  __device__ static LaneOperands operands(const Stage& stage) {
    const int lane = lane_id();
    return {{stage.inputs, Sums::first_row() + lane % 16, lane / 16},
            {stage.weights, Sums::first_column() + lane / 16 * 8 + lane % 8, lane / 8 % 2}};
  }

  template <class Sums>
  struct Fragments {
    std::uint32_t inputs[Sums::groups][4];
    std::uint32_t weights[Sums::blocks / 2][4];

    static constexpr int chunks = 2;

    __device__ void load(LaneOperands from, int chunk) {
      SPVOX_UNROLL
      for (int i = 0; i < Sums::groups; ++i)
        load_matrices(inputs[i], from.inputs.at(16 * i, chunk));
      SPVOX_UNROLL
      for (int i = 0; i < Sums::blocks / 2; ++i)
        load_matrices(weights[i], from.weights.at(16 * i, chunk));
    }

    __device__ void multiply(Sums& sums) const {
      SPVOX_UNROLL
      for (int i = 0; i < Sums::groups * Sums::blocks; ++i) {
        const int group = i / Sums::blocks;
        const int block = i % Sums::blocks;
        const std::uint32_t* halves = weights[block / 2] + block % 2 * 2;
        mma(T{}, sums.values[group][block], inputs[group], halves[0], halves[1]);
      }
    }
  };
};

/// A register tile of fused multiply-adds, in the order of the input channels.
template <class T>
struct RegisterTiles {
  using Sum = Accumulator<T>;
  static constexpr int depth = chunk_bytes / sizeof(T);
  using Values = Pack<T, depth>;

  /// Swaps two bits of the lane. Then lanes `l ^ 1` read the same inputs and lanes `l ^ 2` the same
  /// weights, and either pairing halves the passes of a 16-byte load from shared memory.
  __device__ static int place() {
    const int lane = lane_id();
    return (lane & ~6) | (lane & 2) << 1 | (lane & 4) >> 1;
  }

  template <class Sums, class Stage>
  __device__ static LaneOperands operands(const Stage& stage) {
    return {{stage.inputs, Sums::first_row() + place() / 4, 0},
            {stage.weights, Sums::first_column() + place() % 4 * 2, 0}};
  }

  template <class Sums>
  struct Fragments {
    Values inputs[2 * Sums::groups];
    Values weights[2 * Sums::blocks];

    static constexpr int chunks = 1;

    __device__ void load(LaneOperands from, int chunk) {
      SPVOX_UNROLL
      for (int i = 0; i < 2 * Sums::groups; ++i)
        inputs[i] = bit_cast<Values>(load_chunk(from.inputs.at(8 * i, chunk)));
      SPVOX_UNROLL
      for (int i = 0; i < 2 * Sums::blocks; ++i) {
        weights[i] = bit_cast<Values>(load_chunk(from.weights.at(i / 2 * 8 + i % 2, chunk)));
      }
    }

    __device__ void multiply(Sums& sums) const {
      SPVOX_UNROLL
      for (int k = 0; k < depth; ++k) {
        SPVOX_UNROLL
        for (int i = 0; i < 4 * Sums::groups * Sums::blocks; ++i) {
          const int row = i / (2 * Sums::blocks);
          const int column = i % (2 * Sums::blocks);
          Sum& sum = sums.values[row / 2][column / 2][row % 2 * 2 + column % 2];
          sum = fma(convert<Sum>(inputs[row][k]), convert<Sum>(weights[column][k]), sum);
        }
      }
    }
  };
};

template <class T>
using Multiplier = std::conditional_t<has_mma<T>, TensorCores<T>, RegisterTiles<T>>;

/// Adds one stage's product, loading fragments a few turns before their use. `meanwhile()` runs
/// while the first ones arrive.
///
/// There is no branch here on purpose. A warp could skip 16 rows that have no input, which would
/// save a tenth of a backbone's products, but keep the compiler from overlapping them with the
/// loads.
template <class T, class Sums, class Meanwhile>
__device__ void multiply_stage(Sums& sums, LaneOperands from, const Meanwhile& meanwhile) {
  using Fragments = typename Multiplier<T>::template Fragments<Sums>;
  constexpr int turns = step_chunks / Fragments::chunks;
  constexpr int spare_bytes = 64 * 4;  // of registers
  constexpr int ahead = lesser(greater<int>(spare_bytes / sizeof(Fragments), 1), turns);

  Fragments fragments[turns];
  SPVOX_UNROLL
  for (int turn = 0; turn < ahead; ++turn) fragments[turn].load(from, turn * Fragments::chunks);
  meanwhile();
  SPVOX_UNROLL
  for (int turn = 0; turn < turns; ++turn) {
    if (const int next = turn + ahead; next < turns)
      fragments[next].load(from, next * Fragments::chunks);
    fragments[turn].multiply(sums);
  }
}

}  // namespace spvox::detail
