// One step of the convolution for one warp: its sums plus staged inputs times staged weights.
#pragma once

#include <cstdint>

#include "spvox/core/half.hpp"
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

/// `depth` is how many input channels one instruction takes. Each tap is padded to a multiple of
/// it, so no instruction mixes two taps, and a row's bits do not depend on the rest of its tile.
template <class T>
struct Multiplier;

/// Tensor cores.
template <>
struct Multiplier<Half> {
  static constexpr int depth = 16;

  template <class Sums, class Stage>
  __device__ static LaneOperands operands(const Stage& stage) {
    const int lane = lane_id();
    return {{stage.inputs, Sums::first_row() + lane % 16, lane / 16},
            {stage.weights, Sums::first_column() + lane / 16 * 8 + lane % 8, lane / 8 % 2}};
  }

  template <class Sums>
  __device__ static void step(Sums& sums, LaneOperands from, const bool (&live)[Sums::groups]) {
    constexpr int slices = step_chunks / 2;

    std::uint32_t weights[slices][Sums::blocks / 2][4];
    SPVOX_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      SPVOX_UNROLL
      for (int pair = 0; pair < Sums::blocks / 2; ++pair) {
        load_matrices(weights[slice][pair], from.weights.at(16 * pair, 2 * slice));
      }
    }

    SPVOX_UNROLL
    for (int group = 0; group < Sums::groups; ++group) {
      if (Sums::groups > 1 && !live[group]) continue;
      std::uint32_t inputs[slices][4];
      SPVOX_UNROLL
      for (int slice = 0; slice < slices; ++slice) {
        load_matrices(inputs[slice], from.inputs.at(group * group_rows, 2 * slice));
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

  template <class Sums, class Stage>
  __device__ static LaneOperands operands(const Stage& stage) {
    return {{stage.inputs, Sums::first_row() + lane_id() / 4, 0},
            {stage.weights, Sums::first_column() + lane_id() % 4 * 2, 0}};
  }

  template <class Sums>
  __device__ static void step(Sums& sums, LaneOperands from, const bool (&live)[Sums::groups]) {
#pragma unroll 2
    for (int chunk = 0; chunk < step_chunks; ++chunk) {
      float weights[Sums::blocks][2][depth];
      SPVOX_UNROLL
      for (int i = 0; i < 2 * Sums::blocks; ++i) {
        load_floats(weights[i / 2][i % 2], from.weights.at(i / 2 * 8 + i % 2, chunk));
      }
      // Dead groups are loaded too, so that no load waits behind a branch.
      float inputs[Sums::groups][2][depth];
      SPVOX_UNROLL
      for (int i = 0; i < 2 * Sums::groups; ++i) {
        load_floats(inputs[i / 2][i % 2], from.inputs.at(8 * i, chunk));
      }
      SPVOX_UNROLL
      for (int group = 0; group < Sums::groups; ++group) {
        if (Sums::groups > 1 && !live[group]) continue;
        SPVOX_UNROLL
        for (int k = 0; k < depth; ++k) {
          SPVOX_UNROLL
          for (int i = 0; i < 4 * Sums::blocks; ++i) {
            float& sum = sums.values[group][i / 4][i % 4];
            sum = fmaf(inputs[group][i % 4 / 2][k], weights[i / 4][i % 2][k], sum);
          }
        }
      }
    }
  }
};

}  // namespace spvox::detail
