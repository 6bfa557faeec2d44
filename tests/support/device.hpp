// The device under test. The portable tests are compiled twice: for the CPU, and with TEST_ON_CUDA.
#pragma once

#include <doctest/doctest.h>

#ifdef SPVOX_COMPILED
#include <spvox/compiled.hpp>
#else
#include <spvox/training.hpp>
#endif

#include "support/counting_allocator.hpp"

namespace test {

#ifdef TEST_ON_CUDA
using Device = spvox::Cuda;

inline int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

/// The last GPU, while the first stays current.
inline Device device_with(const std::shared_ptr<spvox::Allocator<Device>>& allocator) {
  return Device{gpu_count() - 1, allocator};
}

inline Device device() { return device_with(nullptr); }
#else
using Device = spvox::Cpu;

inline Device device_with(const std::shared_ptr<spvox::Allocator<Device>>& allocator) {
  return Device{3, allocator};
}

/// Without the pool, which would hide a stray access from a sanitizer.
inline Device device() { return device_with(std::make_shared<CountingAllocator<Device>>()); }
#endif

}  // namespace test

TYPE_TO_STRING(spvox::Half);
TYPE_TO_STRING(spvox::BFloat16);
TYPE_TO_STRING(spvox::Tf32);

#define EVERY_FEATURE_TYPE float, double, spvox::Half, spvox::BFloat16, spvox::Tf32
