// The handle of the GPU that the user asked for.
#pragma once

#include "library.hpp"
#include "stopwatch.cuh"

namespace example {

inline spvox::Cuda current_gpu(int ordinal) {
  // spvox would work without this, but the stopwatch's events need it, and it keeps the CUDA
  // runtime from opening a context on GPU 0. A bad ordinal is left for Cuda to report.
  static_cast<void>(cudaSetDevice(ordinal));
  return spvox::Cuda{ordinal};
}

}  // namespace example
