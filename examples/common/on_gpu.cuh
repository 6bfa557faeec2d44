// The handle of the GPU that the user asked for.
#pragma once

#include "library.hpp"
#include "stopwatch.cuh"

namespace example {

inline spvox::Cuda current_gpu(int ordinal) {
  // The stopwatch's events need this. A bad ordinal is left for Cuda to report.
  static_cast<void>(cudaSetDevice(ordinal));
  return spvox::Cuda{ordinal};
}

}  // namespace example
