// Lets the block that finishes last go on with what the others wrote, which saves a launch.
#pragma once

#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

/// True in the last of the `blocks` that count themselves in `*arrivals`, which starts at zero.
/// That block sees all that the others wrote before. The whole block must call this.
__device__ inline bool arrives_last(unsigned* arrivals, unsigned blocks) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(thread_id() == 0 && atomicAdd(arrivals, 1) + 1 == blocks) != 0;
  if (last) __threadfence();
  return last;
}

}  // namespace spvox::detail
