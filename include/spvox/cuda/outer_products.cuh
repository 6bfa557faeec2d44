// A warp's part of the weight gradient: `sums[out][in] += gradients[pair][out] * inputs[pair][in]`
// over 16 staged pairs. The pairs are the inner dimension, so both operands lie transposed.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/cuda/launch.cuh"
#include "spvox/cuda/ptx.cuh"

namespace spvox::detail {

inline constexpr int pairs_per_turn = 16;

/// Each lane holds `rows` by `cols` of a warp's `Size` by `Size` sums. Its `i`th lie in `row(i)`,
/// and `store(i, line)` writes them there.
template <class T, int Size>
struct OuterSums {
  static constexpr int rows = Size / 8;
  static constexpr int cols = Size / 4;

  Accumulator<T> blocks[rows / 2][cols / 2][4] = {};

  __device__ Accumulator<T>& at(int i, int j) { return blocks[i / 2][j / 2][i % 2 * 2 + j % 2]; }
};

/// Lines of `Pitch` values hold one pair each. That is an odd number of chunks, so the eight lines
/// of an `ldmatrix` cover all the banks once.
template <class T, int Size, int Pitch>
struct OuterTensorCores : OuterSums<T, Size> {
  __device__ static int row(int i) { return i * 8 + lane_id() / 4; }

  __device__ void store(int i, float* line) {
    SPVOX_UNROLL
    for (int j = 0; j < this->cols; j += 2) {
      Pack<float, 2>{{this->at(i, j), this->at(i, j + 1)}}.store(line + j * 4 + lane_id() % 4 * 2);
    }
  }

  __device__ void add(const T* gradients, const T* inputs) {
    constexpr int depth = 2 * sizeof(Chunk) / sizeof(T);
    SPVOX_UNROLL
    for (int pair = 0; pair < pairs_per_turn; pair += depth) {
      std::uint32_t a[Size / 16][4];
      std::uint32_t b[Size / 16][4];
      SPVOX_UNROLL
      for (int i = 0; i < Size / 16; ++i) {
        load(a[i], gradients + pair * Pitch + 16 * i);
        load(b[i], inputs + pair * Pitch + 16 * i);
      }
      SPVOX_UNROLL
      for (int i = 0; i < Size / 16 * (Size / 8); ++i) {
        const int group = i / (Size / 8);
        const int block = i % (Size / 8);
        mma(T{}, this->blocks[group][block], a[group], b[block / 2][block % 2],
            b[block / 2][block % 2 + 2]);
      }
    }
  }

 private:
  /// 16 channels of one instruction's pairs. Fragment `f` has the channels from `f % 2 * 8`, and
  /// half `f / 2` of the pairs.
  __device__ static void load(std::uint32_t (&fragments)[4], const T* corner) {
    const int lane = lane_id();
    if constexpr (sizeof(T) == 2) {
      load_transposed(fragments, shared_address(corner + (lane / 16 * 8 + lane % 8) * Pitch +
                                                lane / 8 % 2 * 8));
    } else {
      // `ldmatrix` cannot transpose 32-bit values. Even and odd pairs, as the two halves, spread
      // these loads over the banks.
      SPVOX_UNROLL
      for (int f = 0; f < 4; ++f) {
        fragments[f] =
            bit_cast<std::uint32_t>(corner[(lane % 4 * 2 + f / 2) * Pitch + f % 2 * 8 + lane / 4]);
      }
    }
  }
};

/// Fused multiply-adds, in the order of the pairs.
template <class T, int Size, int Pitch>
struct OuterRegisterTiles : OuterSums<T, Size> {
  using Sums = OuterSums<T, Size>;

  __device__ static int row(int i) { return lane_id() / 4 * Sums::rows + i; }
  __device__ static int first_col() { return lane_id() % 4 * Sums::cols; }

  __device__ void store(int i, Accumulator<T>* line) {
    Pack<Accumulator<T>, Sums::cols> values;
    SPVOX_UNROLL
    for (int j = 0; j < Sums::cols; ++j) values[j] = this->at(i, j);
    values.store(line + first_col());
  }

  __device__ void add(const T* gradients, const T* inputs) {
    using Sum = Accumulator<T>;
#pragma unroll 8
    for (int pair = 0; pair < pairs_per_turn; ++pair) {
      const auto a =
          convert_each<Sum>(Pack<T, Sums::rows>::load(gradients + pair * Pitch + row(0)));
      const auto b =
          convert_each<Sum>(Pack<T, Sums::cols>::load(inputs + pair * Pitch + first_col()));
      SPVOX_UNROLL
      for (int i = 0; i < Sums::rows * Sums::cols; ++i) {
        Sum& sum = this->at(i / Sums::cols, i % Sums::cols);
        sum = fma(a[i / Sums::cols], b[i % Sums::cols], sum);
      }
    }
  }
};

template <class T, int Size, int Pitch>
using OuterProducts = std::conditional_t<has_mma<T>, OuterTensorCores<T, Size, Pitch>,
                                         OuterRegisterTiles<T, Size, Pitch>>;

}  // namespace spvox::detail
