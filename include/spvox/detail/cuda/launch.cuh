// Launches a kernel on the GPU and stream of a `Cuda`.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "spvox/core/portable.hpp"
#include "spvox/devices/cuda.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "spvox needs sm_75 or later; set CMAKE_CUDA_ARCHITECTURES, or nvcc's -arch, to your GPU's"
#endif

namespace spvox::detail {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = ~0U;

__device__ inline int thread_id() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane_id() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ inline int warp_id() { return static_cast<int>(threadIdx.x / warp_size); }

struct LaunchShape {
  std::int64_t blocks;
  int threads;
  int blocks_y = 1;
  int blocks_z = 1;
  int shared_bytes = 0;
};

/// An empty grid launches nothing. Kernels are `static`, so that a launch always reaches the kernel
/// of the file that compiled it.
template <class... Parameters, class... Arguments>
void launch(const Cuda& gpu, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  const DeviceGuard guard(gpu.ordinal());
  if (shape.shared_bytes > 0) {
    gpu_state(gpu).allow_shared_memory(guard, reinterpret_cast<const void*>(kernel));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.blocks_y),
                        static_cast<unsigned>(shape.blocks_z));
  config.blockDim = dim3(static_cast<unsigned>(shape.threads));
  config.dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes);
  config.stream = gpu.stream();
  guard.check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

inline constexpr int for_each_threads = 256;

template <class Body>
static __global__ void __launch_bounds__(for_each_threads)
    for_each_kernel(std::int64_t count, Body body) {
  const std::int64_t i = std::int64_t{blockIdx.x} * for_each_threads + threadIdx.x;
  if (i < count) body(i);
}

template <class Body>
void for_each(const Cuda& gpu, std::int64_t count, const Body& body) {
  launch(gpu, for_each_kernel<Body>,
         LaunchShape{.blocks = ceil_div<std::int64_t>(count, for_each_threads),
                     .threads = for_each_threads},
         count, body);
}

}  // namespace spvox::detail
