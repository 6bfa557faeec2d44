// One tap's pairs in one segment of output rows, compacted in shared memory.
#pragma once

#include <cstdint>

#include "spvox/cuda/pairs/table.cuh"

namespace spvox::detail {

struct PairList {
  static constexpr int segment = 1024;
  static constexpr int warps = 4;
  static constexpr int threads = warps * warp_size;

  std::int32_t inputs[segment];
  std::uint16_t slots[segment];  // of the outputs, in the segment
  int counts[warps];

  /// Lists the pairs of the `rows` outputs from `first_row` on, in their order, and returns how
  /// many there are. The whole block must call this; it waits for all readers of the last list.
  __device__ int fill(const PairView& pairs, int tap, int first_row, int rows) {
    constexpr int rounds = segment / threads;
    const int first_slot = warp_id() * rounds * warp_size + lane_id();
    int found[rounds];
    SPVOX_UNROLL
    for (int i = 0; i < rounds; ++i) {
      const int slot = first_slot + i * warp_size;
      found[i] = slot < rows ? pairs.neighbor(first_row + slot, tap) : -1;
    }
    int places[rounds];
    int count = 0;
    SPVOX_UNROLL
    for (int i = 0; i < rounds; ++i) {
      const unsigned present = __ballot_sync(all_lanes, found[i] >= 0);
      places[i] = count + __popc(present & ((1U << lane_id()) - 1));
      count += __popc(present);
    }
    if (lane_id() == 0) counts[warp_id()] = count;
    __syncthreads();

    int before = 0;
    int total = 0;
    SPVOX_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      before += warp < warp_id() ? counts[warp] : 0;
      total += counts[warp];
    }
    SPVOX_UNROLL
    for (int i = 0; i < rounds; ++i) {
      if (found[i] < 0) continue;
      inputs[before + places[i]] = found[i];
      slots[before + places[i]] = static_cast<std::uint16_t>(first_slot + i * warp_size);
    }
    __syncthreads();
    return total;
  }
};

}  // namespace spvox::detail
