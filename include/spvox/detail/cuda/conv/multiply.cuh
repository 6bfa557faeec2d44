// One step of the convolution for one warp: its sums plus staged inputs times staged weights.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/conv/tile.cuh"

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
/// two taps, and a row's bits do not depend on the rest of its tile. Sums of int8 are exact anyway.
template <class T>
inline constexpr int tap_multiple = (is_narrow<T> ? 2 : 1) * chunk_bytes / sizeof(T);

template <class Types, class Tile>
struct TensorCores {
  using Sums = WarpSums<Types, Tile>;
  using Inputs = Fragment<typename Types::Input, Side::left>;
  using Weights = Fragment<typename Types::Weight, Side::right>;
  static constexpr int chunks = Inputs::chunks;

  Inputs inputs[Tile::warp_rows / Inputs::lines];
  Weights weights[Tile::warp_cols / Weights::lines];

  __device__ static int place() { return lane_id(); }

  __device__ static LaneOperands operands(const typename Tile::Stage& stage) {
    return {{stage.inputs, Sums::first_row() + Inputs::lane_line(), Inputs::lane_chunk()},
            {stage.weights, Sums::first_column() + Weights::lane_line(), Weights::lane_chunk()}};
  }

  __device__ void load(LaneOperands from, int chunk) {
    SPVOX_UNROLL
    for (int line = 0; line < Tile::warp_rows; line += Inputs::lines)
      inputs[line / Inputs::lines].load(from.inputs.at(line, chunk));
    SPVOX_UNROLL
    for (int line = 0; line < Tile::warp_cols; line += Weights::lines)
      weights[line / Weights::lines].load(from.weights.at(line, chunk));
  }

  __device__ void multiply(Sums& sums) const { sums.add(inputs, weights); }
};

/// A register tile of fused multiply-adds, in the order of the input channels.
template <class Types, class Tile>
struct RegisterTiles {
  using Sums = WarpSums<Types, Tile>;
  using Sum = typename Types::Sum;
  static constexpr int chunks = 1;
  static constexpr int depth = chunk_bytes / sizeof(typename Types::Input);
  using Inputs = Pack<typename Types::Input, depth>;
  using Weights = Pack<typename Types::Weight, depth>;

  Inputs inputs[Sums::rows];
  Weights weights[Sums::cols];

  /// Swaps two bits of the lane. Then lanes `l ^ 1` read the same inputs and lanes `l ^ 2` the same
  /// weights, and either pairing halves the passes of a 16-byte load from shared memory.
  __device__ static int place() {
    const int lane = lane_id();
    return (lane & ~6) | (lane & 2) << 1 | (lane & 4) >> 1;
  }

  __device__ static LaneOperands operands(const typename Tile::Stage& stage) {
    return {{stage.inputs, Sums::first_row() + Sums::row(place(), 0), 0},
            {stage.weights, Sums::first_column() + Sums::column(place(), 0), 0}};
  }

  __device__ void load(LaneOperands from, int chunk) {
    SPVOX_UNROLL
    for (int i = 0; i < Sums::rows; ++i)
      inputs[i] = bit_cast<Inputs>(load_chunk(from.inputs.at(Sums::row(0, i), chunk)));
    SPVOX_UNROLL
    for (int j = 0; j < Sums::cols; ++j)
      weights[j] = bit_cast<Weights>(load_chunk(from.weights.at(Sums::column(0, j), chunk)));
  }

  __device__ void multiply(Sums& sums) const {
    SPVOX_UNROLL
    for (int k = 0; k < depth; ++k) {
      SPVOX_UNROLL
      for (int cell = 0; cell < Sums::rows * Sums::cols; ++cell) {
        const int i = cell / Sums::cols;
        const int j = cell % Sums::cols;
        Sum& sum = sums.at(i, j);
        sum = fma(convert<Sum>(inputs[i][k]), convert<Sum>(weights[j][k]), sum);
      }
    }
  }
};

/// The operands of one turn in a lane's registers, and their product.
template <class Types, class Tile>
using Multiplier =
    std::conditional_t<HasMma<typename Types::Input, typename Types::Weight, typename Types::Sum>,
                       TensorCores<Types, Tile>, RegisterTiles<Types, Tile>>;

/// Adds one stage's product, loading fragments a few turns before their use. `meanwhile()` runs
/// while the first ones arrive.
///
/// There is no branch here on purpose. One around each 16 rows that have no input would save
/// some products, but keep the compiler from overlapping them with the loads.
template <class Types, class Tile, class Meanwhile>
__device__ void multiply_stage(WarpSums<Types, Tile>& sums, LaneOperands from,
                               const Meanwhile& meanwhile) {
  using Fragments = Multiplier<Types, Tile>;
  constexpr int turns = step_chunks / Fragments::chunks;
#if __CUDA_ARCH__ >= 800
  constexpr int spare_bytes = 64 * 4;  // of registers
#else
  constexpr int spare_bytes = 48 * 4;  // the copies take the rest
#endif
  constexpr int ahead = lesser<int>(spare_bytes / sizeof(Fragments), turns);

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
