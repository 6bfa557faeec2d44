// Where a GPU's memory comes from, and how it goes back.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "spvox/core/device.hpp"
#include "spvox/cuda/runtime/cuda.hpp"

namespace spvox::detail {

inline std::uint64_t current_capture(const Cuda& gpu) noexcept {
  const DeviceGuard guard(gpu.ordinal(), std::nothrow);
  return capture_of(gpu.stream());
}

inline cudaPointerAttributes attributes_of(const Cuda& gpu, const void* pointer) {
  const DeviceGuard guard(gpu.ordinal());
  cudaPointerAttributes attributes{};
  guard.check(cudaPointerGetAttributes(&attributes, pointer), "looking up a pointer");
  return attributes;
}

inline void check_pointer(std::string_view operation, const Cuda& gpu, const void* pointer,
                          std::string_view fix = "borrow it there and move it with .to(device)") {
  const cudaPointerAttributes attributes = attributes_of(gpu, pointer);
  const bool on_a_gpu = attributes.type == cudaMemoryTypeDevice;
  if (attributes.type == cudaMemoryTypeManaged) return;
  if (on_a_gpu && attributes.device == gpu.ordinal()) return;
  fail<DeviceMismatch>(operation, "the pointer is ",
                       on_a_gpu ? text("memory of cuda:", attributes.device) : "host memory",
                       " but the device is cuda:", gpu.ordinal(), "; ", fix);
}

/// Frees `block` in stream order. A capture cannot free older memory, and its graph may well read
/// it, so such a block is set aside: for the `Graph` to keep, or else until the next one is freed.
inline void release(const Cuda& gpu, const CudaBlock& block) noexcept {
  const DeviceGuard guard(gpu.ordinal(), std::nothrow);
  const std::uint64_t capture = current_capture(gpu);
  StreamState& context = *Access::state(gpu);
  if (capture != 0 && capture != block.capture) return context.set_aside(block);
  const auto free = [&](const CudaBlock& unused) {
    if (unused.allocator) {
      unused.allocator->deallocate(gpu, unused.memory, unused.bytes);
    } else if (guard.selected()) {
      succeeded(cudaFreeAsync(unused.memory, gpu.stream()));
    }
  };
  free(block);
  if (capture != 0) return;
  for (const CudaBlock& waiting : context.take_set_aside()) free(waiting);
}

inline Buffer<void> own(const Cuda& gpu, const CudaBlock& block) {
  return {block.memory, [gpu, block](void* /*memory*/) { release(gpu, block); }};
}

inline Buffer<void> allocate_bytes(const Cuda& gpu, std::size_t bytes) {
  const DeviceGuard guard(gpu.ordinal());
  const GpuState& context = gpu_state(gpu);
  CudaBlock block{.bytes = bytes, .capture = current_capture(gpu)};
  // An allocator would hand out again what was freed in a capture, though the graph still uses it.
  if (context.allocator && block.capture == 0) {
    block.allocator = context.allocator.get();
    block.memory = allocate_with("Cuda", *block.allocator, gpu, bytes);
    Buffer<void> buffer = own(gpu, block);
    check_pointer("Allocator", gpu, block.memory, "allocate on the device that is passed");
    return buffer;
  }
  const cudaError_t status =
      cudaMallocFromPoolAsync(&block.memory, bytes, context.pool, gpu.stream());
  if (status != cudaSuccess) guard.check(status, text("allocating ", bytes, " bytes"));
  return own(gpu, block);
}

}  // namespace spvox::detail
