// The products of the weight gradient: `sums[out][in] += gradients[pair][out] * inputs[pair][in]`
// over the staged pairs. The pairs are the inner dimension, so both operands lie transposed.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/feature_type.hpp"
#include "spvox/detail/cuda/conv/fragments.cuh"
#include "spvox/detail/cuda/conv/gradient_tile.cuh"

namespace spvox::detail {

inline constexpr int pairs_per_turn = 16;

/// A warp's sums as tensor cores hold them. A lane's `i`th lie in `row(i)`, and `store(i, line)`
/// writes them there.
template <int Rows, int Cols>
struct TensorSums : SumFragments<float, Rows, Cols> {
  using Sums = SumFragments<float, Rows, Cols>;

  __device__ static int row(int i) { return Sums::row(lane_id(), i); }

  __device__ void store(int i, float* line) {
    SPVOX_UNROLL
    for (int j = 0; j < Sums::cols; j += Sums::neighbors) {
      Pack<float, Sums::neighbors>{{this->at(i, j), this->at(i, j + 1)}}.store(
          line + Sums::column(lane_id(), j));
    }
  }
};

/// Lines of `Pitch` values hold one pair each. That is an odd number of chunks, so the eight lines
/// of an `ldmatrix` cover all the banks once.
template <class T, int Size, int Pitch>
struct OuterTensorCores : TensorSums<Size, Size> {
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
      TensorSums<Size, Size>::add(left, right);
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
    SPVOX_UNROLL
    for (int first = 0; first < Sums::cols; first += 4) {
      Pack<Accumulator<T>, 4> values;
      SPVOX_UNROLL
      for (int j = 0; j < 4; ++j) values[j] = this->at(i, first + j);
      values.store(line + first_col() + first);
    }
  }

  __device__ void add(const T* gradients, const T* inputs) {
    using Sum = Accumulator<T>;
#pragma unroll 8
    for (int pair = 0; pair < pairs_per_turn; ++pair) {
      Sum a[Sums::rows];
      Sum b[Sums::cols];
      load(a, gradients + pair * Pitch + row(0));
      load(b, inputs + pair * Pitch + first_col());
      SPVOX_UNROLL
      for (int i = 0; i < Sums::rows * Sums::cols; ++i) {
        Sum& sum = this->at(i / Sums::cols, i % Sums::cols);
        sum = fma(a[i / Sums::cols], b[i % Sums::cols], sum);
      }
    }
  }

 private:
  /// In the longest runs that are aligned.
  template <int Count>
  __device__ static void load(Accumulator<T> (&values)[Count], const T* source) {
    constexpr int length = Count & -Count;
    SPVOX_UNROLL
    for (int first = 0; first < Count; first += length) {
      const auto run = convert_each<Accumulator<T>>(Pack<T, length>::load(source + first));
      SPVOX_UNROLL
      for (int i = 0; i < length; ++i) values[first + i] = run[i];
    }
  }
};

/// What a block does with each stage that has arrived. `refill()` starts the copies into the stage
/// before it. A warp's sums start at `out()` and `in()` of the tile, and belong to `slice()`.
template <class T, class Tile>
struct WarpOuterProducts {
  std::conditional_t<HasMma<T, T, Accumulator<T>>,
                     OuterTensorCores<T, Tile::warp_side, Tile::pitch>,
                     OuterRegisterTiles<T, Tile::warp_side, Tile::pitch>>
      sums;

  __device__ static int slice() { return warp_id() % Tile::slices; }
  __device__ static int out() { return warp_id() / Tile::slices / 2 * Tile::warp_side; }
  __device__ static int in() { return warp_id() / Tile::slices % 2 * Tile::warp_side; }

  template <class Refill>
  __device__ void add(const typename Tile::Stage& stage, const Refill& refill) {
    __syncthreads();  // `stage` has arrived, and no warp still reads the one before
    refill();
    SPVOX_UNROLL
    for (int turn = 0; turn < Tile::pairs / pairs_per_turn; turn += Tile::slices) {
      const int line = (turn + slice()) * pairs_per_turn;
      sums.add(stage.gradients[line] + out(), stage.inputs[line] + in());
    }
  }

  __device__ void finish() {}
};

template <class T, class Tile>
struct WarpgroupOuterProducts {
  static constexpr int warp_outs = warpgroup_rows / warpgroup_warps;

  TensorSums<warp_outs, Tile::ins> sums;
  int warpgroup = warpgroup_id();

  __device__ static int slice() { return 0; }
  __device__ static int out() { return warp_id() * warp_outs; }
  __device__ static int in() { return 0; }

  template <class Refill>
  __device__ void add(const typename Tile::Stage& stage, const Refill& refill) {
    const auto matrix = [](const void* strips) {
      return matrix_at<line_bytes>(shared_address(strips), Tile::strip_bytes);
    };
    const std::uint64_t gradients = matrix(stage.gradients[warpgroup]);
    const std::uint64_t inputs = matrix(stage.inputs);
    publish_writes();
    __syncthreads();  // `stage` has arrived
    begin_products(sums.of_warpgroup());
    SPVOX_UNROLL
    for (int pair = 0; pair < Tile::pairs; pair += warpgroup_depth) {
      wgmma<T, true>(sums.of_warpgroup(), gradients + pair * step_chunks,
                     inputs + pair * step_chunks);
    }
    commit_products();
    wait_for_products<1>(sums.of_warpgroup());
    __syncthreads();  // no warpgroup still reads the stage before
    refill();
  }

  __device__ void finish() { wait_for_products<0>(sums.of_warpgroup()); }
};

template <class T, class Tile>
using OuterProducts = std::conditional_t<Tile::by_warpgroups, WarpgroupOuterProducts<T, Tile>,
                                         WarpOuterProducts<T, Tile>>;

}  // namespace spvox::detail
