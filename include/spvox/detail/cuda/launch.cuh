// Launches a kernel on the GPU and stream of a `Cuda`.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "spvox/core/portable.hpp"
#include "spvox/detail/kernel/user_code.hpp"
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

// From sm_90 on, a kernel is launched while the one before it still runs, which hides the latency
// of the launch. So every kernel must start with `await_earlier_work` or `begin_short_kernel`, and
// none may read through `__ldg` or `const __restrict__`: such loads can move up past the wait.

/// Returns once the work before this kernel is done, and its writes can be seen.
__device__ inline void await_earlier_work() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel take its places, once all blocks have called this or ended. A long kernel
/// calls it late, or the next one's blocks would crowd onto the first multiprocessors to fall idle.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void begin_short_kernel() {
  await_earlier_work();
  admit_next_kernel();
}

struct LaunchShape {
  std::int64_t blocks;
  int threads;
  int blocks_y = 1;
  int blocks_z = 1;
  int shared_bytes = 0;
  bool early = true;  // whether it may start beside the kernel before it
};

/// An empty grid launches nothing. Kernels are `static`, so that a launch always reaches the kernel
/// of the file that compiled it.
template <class... Parameters, class... Arguments>
void launch(const Cuda& gpu, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  const DeviceGuard guard(gpu.ordinal());
  GpuState& state = gpu_state(gpu);
  const auto* const entry = reinterpret_cast<const void*>(kernel);
  if (shape.shared_bytes > 0) state.allow_shared_memory(guard, entry);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.attrs = &early;
  config.numAttrs = shape.early && state.launches_early(entry) ? 1 : 0;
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
  begin_short_kernel();
  const std::int64_t i = std::int64_t{blockIdx.x} * for_each_threads + threadIdx.x;
  if (i < count) body(i);
}

template <class Body>
void for_each(const Cuda& gpu, std::int64_t count, const Body& body) {
  launch(gpu, for_each_kernel<Body>,
         LaunchShape{.blocks = ceil_div<std::int64_t>(count, for_each_threads),
                     .threads = for_each_threads,
                     .early = !runs_user_code<Body>},
         count, body);
}

}  // namespace spvox::detail
