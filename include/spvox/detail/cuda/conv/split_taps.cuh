// A layer with few rows and many weights would leave most of a GPU idle, and the rest on long
// chains of steps. So three blocks take a third of a tile's taps each, and the last to finish adds
// their sums in a fixed order.
//
// The kernel decides by the rows in use, so a capacity changes no bit.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/last_block.cuh"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

inline constexpr int tap_parts = 3;

/// The most rows for which the taps of this filter are split.
inline int most_rows_to_split(const GpuState& gpu, const FilterShape& filter) {
  const bool deep = std::int64_t{filter.taps} * filter.group_inputs >= gpu.thresholds.split_depth;
  if (filter.taps < tap_parts || !deep) return 0;
  return gpu.thresholds.split_outputs * gpu.multiprocessors / filter.out_channels();
}

template <class Sum>
struct TapSplit {
  int most_rows = 0;
  Sum* partials = nullptr;       // [tiles, tap_parts], each as the threads of a block hold it
  unsigned* arrivals = nullptr;  // [tiles], zero

  /// Leaves this block's sums. If it is the last of its tile, it gets the total and returns true.
  template <int Threads, class Sums>
  [[nodiscard]] __device__ bool add_parts(Sums& sums) const {
    const unsigned block = reread_block_id();
    const auto part = static_cast<int>(block % tap_parts);
    const unsigned tile = (block / tap_parts * gridDim.z + blockIdx.z) * gridDim.y + blockIdx.y;
    using Run = Pack<Sum, 4>;
    constexpr int runs = Sums::rows * Sums::cols / 4;
    Run* const own = reinterpret_cast<Run*>(partials) +
                     std::int64_t{tile} * tap_parts * runs * Threads + thread_id();
    const auto value = [&](int run, int i) -> Sum& {
      return sums.at((run * 4 + i) / Sums::cols, (run * 4 + i) % Sums::cols);
    };
    SPVOX_UNROLL
    for (int run = 0; run < runs; ++run) {
      own[(part * runs + run) * Threads] = {
          {value(run, 0), value(run, 1), value(run, 2), value(run, 3)}};
    }
    if (!arrives_last(arrivals + tile, tap_parts)) return false;
    sums = {};
#pragma unroll 1
    for (int other = 0; other < tap_parts; ++other) {
      SPVOX_UNROLL
      for (int run = 0; run < runs; ++run) {
        const Run values = own[(other * runs + run) * Threads];
        SPVOX_UNROLL
        for (int i = 0; i < 4; ++i) value(run, i) += values[i];
      }
    }
    return true;
  }
};

}  // namespace spvox::detail
