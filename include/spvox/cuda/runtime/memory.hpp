// CUDA's copying and ordering primitives. Only `download` waits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "spvox/core/device.hpp"
#include "spvox/cuda/runtime/allocation.hpp"

namespace spvox::detail {

inline void fill_bytes(const Cuda& gpu, void* target, int value, std::size_t bytes) {
  const DeviceGuard guard(gpu.ordinal());
  guard.check(cudaMemsetAsync(target, value, bytes, gpu.stream()), "filling memory");
}

/// The runtime has read pageable memory by the time this returns; it reads pinned memory later.
inline void upload(const Cuda& gpu, void* target, const void* host, std::size_t bytes) {
  // A graph would read it at every launch, and such memory is seldom still there by then.
  if (current_capture(gpu) != 0 && attributes_of(gpu, host).type == cudaMemoryTypeUnregistered) {
    require_no_capture("Cuda", gpu, "copy to the GPU before the graph runs, or from pinned memory");
  }
  const DeviceGuard guard(gpu.ordinal());
  guard.check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, gpu.stream()),
              "copying to the GPU");
}

inline void download(const Cuda& gpu, void* host, const void* source, std::size_t bytes) {
  require_no_capture("Cuda", gpu, "read results after the graph has run");
  const DeviceGuard guard(gpu.ordinal());
  guard.check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, gpu.stream()),
              "copying from the GPU");
  // A copy to pageable memory has as a rule waited already, though the runtime does not promise it.
  if (!succeeded(cudaStreamQuery(gpu.stream()))) gpu.synchronize();
}

/// Later work on `waiter` runs after the work now queued on `first`.
inline void order_after(const Cuda& waiter, const Cuda& first) {
  if (waiter.ordinal() == first.ordinal() && waiter.stream() == first.stream()) return;
  const OwnedEvent event = make_event(first.ordinal());
  {
    const DeviceGuard guard(first.ordinal());
    guard.check(cudaEventRecord(event.get(), first.stream()), "recording an event");
  }
  const DeviceGuard guard(waiter.ordinal());
  guard.check(cudaStreamWaitEvent(waiter.stream(), event.get()), "ordering two streams");
}

/// For destructors. A failure here means a broken device, which the next call reports.
inline void try_order_after(const Cuda& waiter, const Cuda& first) noexcept {
  try {
    order_after(waiter, first);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

inline void copy_bytes(const Cuda& gpu, void* target, const HostPolicy&, const void* source,
                       std::size_t bytes) {
  upload(gpu, target, source, bytes);
}

inline void copy_bytes(const HostPolicy&, void* target, const Cuda& gpu, const void* source,
                       std::size_t bytes) {
  download(gpu, target, source, bytes);
}

inline void copy_bytes(const Cuda& to, void* target, const Cuda& from, const void* source,
                       std::size_t bytes) {
  order_after(to, from);
  const DeviceGuard guard(to.ordinal());
  guard.check(
      to.ordinal() == from.ordinal()
          ? cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, to.stream())
          : cudaMemcpyPeerAsync(target, to.ordinal(), source, from.ordinal(), bytes, to.stream()),
      "copying device memory");
  order_after(from, to);
}

inline void check_reachable(std::string_view operation, std::string_view subject, const Cuda& gpu,
                            std::string_view other_subject, const Cuda& other) {
  if (gpu.ordinal() == other.ordinal()) return;
  fail<DeviceMismatch>(operation, subject, " on cuda:", gpu.ordinal(), " but ", other_subject,
                       " on cuda:", other.ordinal(), "; move one with .to(device)");
}

}  // namespace spvox::detail
