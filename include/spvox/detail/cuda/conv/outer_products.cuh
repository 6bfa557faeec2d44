// A warp's part of the weight gradient: `sums[out][in] += gradients[pair][out] * inputs[pair][in]`
// over 16 staged pairs. The pairs are the inner dimension, so both operands lie transposed.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/detail/cuda/conv/fragments.cuh"
#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

inline constexpr int pairs_per_turn = 16;

/// Lines of `Pitch` values hold one pair each. That is an odd number of chunks, so the eight lines
/// of an `ldmatrix` cover all the banks once. A lane's `i`th sums lie in `row(i)` of the warp's
/// `Size` by `Size`, and `store(i, line)` writes them there.
template <class T, int Size, int Pitch>
struct OuterTensorCores : SumFragments<Accumulator<T>, Size, Size> {
  using Sums = SumFragments<Accumulator<T>, Size, Size>;

  __device__ static int row(int i) { return Sums::row(lane_id(), i); }

  __device__ void store(int i, float* line) {
    SPVOX_UNROLL
    for (int j = 0; j < Sums::cols; j += Sums::neighbors) {
      Pack<float, Sums::neighbors>{{this->at(i, j), this->at(i, j + 1)}}.store(
          line + Sums::column(lane_id(), j));
    }
  }

  __device__ void add(const T* gradients, const T* inputs) {
    using Left = Fragment<T, Side::left>;
    constexpr int count = Size / Left::lines;
    SPVOX_UNROLL
    for (int pair = 0; pair < pairs_per_turn; pair += Left::depth) {
      Left left[count];
      Fragment<T, Side::right> right[count];
      SPVOX_UNROLL
      for (int i = 0; i < count; ++i) {
        left[i].template load_columns<Pitch>(gradients + pair * Pitch + i * Left::lines);
        right[i].template load_columns<Pitch>(inputs + pair * Pitch + i * Left::lines);
      }
      Sums::add(left, right);
    }
  }
};

/// Fused multiply-adds, in the order of the pairs. A lane takes a block of neighbouring sums.
template <class T, int Size, int Pitch>
struct OuterRegisterTiles : SumFragments<Accumulator<T>, Size, Size> {
  using Sums = SumFragments<Accumulator<T>, Size, Size>;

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
using OuterProducts =
    std::conditional_t<HasMma<T, T, Accumulator<T>>, OuterTensorCores<T, Size, Pitch>,
                       OuterRegisterTiles<T, Size, Pitch>>;

}  // namespace spvox::detail
