// For the CUDA calls that a program makes itself.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace example {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

}  // namespace example
