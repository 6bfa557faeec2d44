// One step of the convolution for one warp: its sums plus staged inputs times staged weights.
#pragma once

#include <cstdint>

#include "spvox/core/half.hpp"
#include "spvox/cuda/ptx.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

/// `depth` is how many input channels one instruction takes. Each tap is padded to a multiple of
/// it, so no instruction mixes two taps, and a row's bits do not depend on the rest of its tile.
template <class T>
struct Multiplier;

/// Tensor cores.
template <>
struct Multiplier<Half> {
  static constexpr int depth = 16;

  template <class Tile, class Sums>
  __device__ static void step(Sums& sums, const typename Tile::Stage& stage,
                              const bool (&live)[Sums::groups]) {
    constexpr int slices = step_chunks / 2;
    const int lane = lane_id();

    std::uint32_t weights[slices][Sums::blocks / 2][4];
    SPVOX_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      SPVOX_UNROLL
      for (int pair = 0; pair < Sums::blocks / 2; ++pair) {
        const int column = Sums::first_column() + pair * 16 + lane / 16 * 8 + lane % 8;
        load_matrices(weights[slice][pair], stage.weights.at(column, 2 * slice + lane / 8 % 2));
      }
    }

    SPVOX_UNROLL
    for (int group = 0; group < Sums::groups; ++group) {
      if (!live[group]) continue;
      const int row = Sums::first_row() + group * group_rows + lane % 16;
      std::uint32_t inputs[slices][4];
      SPVOX_UNROLL
      for (int slice = 0; slice < slices; ++slice) {
        load_matrices(inputs[slice], stage.inputs.at(row, 2 * slice + lane / 16));
      }
      SPVOX_UNROLL
      for (int slice = 0; slice < slices; ++slice) {
        SPVOX_UNROLL
        for (int block = 0; block < Sums::blocks; ++block) {
          const std::uint32_t* halves = weights[slice][block / 2] + block % 2 * 2;
          mma_16x8x16(sums.values[group][block], inputs[slice], halves[0], halves[1]);
        }
      }
    }
  }
};

/// Exact fp32: a register tile of fused multiply-adds, in the order of the input channels.
template <>
struct Multiplier<float> {
  static constexpr int depth = 4;

  template <class Tile, class Sums>
  __device__ static void step(Sums& sums, const typename Tile::Stage& stage,
                              const bool (&live)[Sums::groups]) {
    using Floats = Pack<float, depth>;
    const auto load = [](const Chunk* chunk) { return *reinterpret_cast<const Floats*>(chunk); };
    const int lane = lane_id();

#pragma unroll 2
    for (int chunk = 0; chunk < step_chunks; ++chunk) {
      Floats weights[Sums::blocks][2];
      SPVOX_UNROLL
      for (int i = 0; i < 2 * Sums::blocks; ++i) {
        const int column = Sums::first_column() + i / 2 * 8 + lane % 4 * 2 + i % 2;
        weights[i / 2][i % 2] = load(stage.weights.at(column, chunk));
      }
      SPVOX_UNROLL
      for (int group = 0; group < Sums::groups; ++group) {
        if (!live[group]) continue;
        const int row = Sums::first_row() + group * group_rows + lane / 4;
        const Floats inputs[] = {load(stage.inputs.at(row, chunk)),
                                 load(stage.inputs.at(row + 8, chunk))};
        SPVOX_UNROLL
        for (int k = 0; k < depth; ++k) {
          SPVOX_UNROLL
          for (int i = 0; i < 4 * Sums::blocks; ++i) {
            float& sum = sums.values[group][i / 4][i % 4];
            sum = fmaf(inputs[i % 4 / 2][k], weights[i / 4][i % 2][k], sum);
          }
        }
      }
    }
  }
};

}  // namespace spvox::detail
