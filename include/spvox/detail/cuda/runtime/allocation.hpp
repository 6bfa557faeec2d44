// Where a GPU's memory comes from, and how it goes back.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "spvox/core/device.hpp"
#include "spvox/devices/cuda.hpp"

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

inline GraphNotes* graph_notes(const Cuda& gpu) {
  const auto& capture = Access::state(gpu)->capture;
  return capture ? capture->notes : nullptr;
}

/// That of the capture `id`, which is in progress. A `Graph` knows when it is launched. A graph of
/// the caller's gets a node that says so.
inline std::shared_ptr<const CaptureRecord> capture_record(const Cuda& gpu,
                                                           const DeviceGuard& guard,
                                                           std::uint64_t id) {
  std::shared_ptr<CaptureRecord>& latest = Access::state(gpu)->capture;
  if (latest && latest->id == id) return latest;
  auto record = std::make_shared<CaptureRecord>();
  record->id = id;
  // Never deleted, since nothing tells us when that graph has had its last launch.
  auto* const forever = new std::shared_ptr(record);
  const auto mark = [](void* kept) {
    (*static_cast<std::shared_ptr<CaptureRecord>*>(kept))->launched = true;
  };
  guard.check(cudaLaunchHostFunc(gpu.stream(), mark, forever), "capturing an allocation");
  return latest = std::move(record);
}

/// Frees `block` in stream order. A capture cannot free older memory, so such a block is set aside:
/// for the `Graph` to keep, or else until the next one is freed.
inline void release(const Cuda& gpu, const CudaBlock& block) noexcept {
  const DeviceGuard guard(gpu.ordinal(), std::nothrow);
  const std::uint64_t capture = current_capture(gpu);
  StreamState& state = *Access::state(gpu);
  const auto free = [&](const CudaBlock& unused) {
    if (capture == 0 && !unused.exists()) {
      state.unlaunched.add(unused);
    } else if (unused.allocator) {
      unused.allocator->deallocate(gpu, unused.memory, unused.bytes);
    } else if (guard.selected()) {
      succeeded(cudaFreeAsync(unused.memory, gpu.stream()));
    }
  };
  if (capture != 0 && (!block.capture || block.capture->id != capture))
    return state.set_aside.add(block);
  free(block);
  if (capture != 0) return;
  for (const CudaBlock& waiting : state.set_aside.take()) free(waiting);
}

inline Buffer<void> own(const Cuda& gpu, const CudaBlock& block) {
  return {block.memory, [gpu, block](void* /*memory*/) { release(gpu, block); }};
}

inline Buffer<void> allocate_bytes(const Cuda& gpu, std::size_t bytes) {
  const DeviceGuard guard(gpu.ordinal());
  const GpuState& context = gpu_state(gpu);
  CudaBlock block{.bytes = bytes};
  if (const std::uint64_t id = current_capture(gpu); id != 0) {
    if (!context.pool)
      fail("Cuda", "cuda:", gpu.ordinal(),
           " has no memory pools, which a graph needs; run without one");
    block.capture = capture_record(gpu, guard, id);
  }
  // An allocator would hand out again what was freed in a capture, though the graph still uses it.
  if (context.allocator && !block.capture) {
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
