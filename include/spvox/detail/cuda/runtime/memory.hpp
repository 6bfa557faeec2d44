// CUDA's copying and ordering primitives. Only `download` waits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "spvox/core/device.hpp"
#include "spvox/detail/cuda/runtime/allocation.hpp"

namespace spvox::detail {

inline void fill_bytes(const Cuda& gpu, void* target, int value, std::size_t bytes) {
  const DeviceGuard guard(gpu.ordinal());
  guard.check(cudaMemsetAsync(target, value, bytes, gpu.stream()), "filling memory");
}

/// Work later queued on `waiter`, of the GPU `ordinal`, runs after that now queued on `first`.
inline void order_stream_after(int ordinal, cudaStream_t waiter, const Cuda& first) {
  const OwnedEvent event = make_event(first.ordinal());
  {
    const DeviceGuard guard(first.ordinal());
    guard.check(cudaEventRecord(event.get(), first.stream()), "recording an event");
  }
  const DeviceGuard guard(ordinal);
  guard.check(cudaStreamWaitEvent(waiter, event.get()), "ordering two streams");
}

/// Pinned memory is read in stream order. Pageable memory has been read when this returns. CUDA
/// does not promise that, so the GPU reads a copy, which is freed once the stream has passed it.
inline void upload(const Cuda& gpu, void* target, const void* host, std::size_t bytes) {
  const DeviceGuard guard(gpu.ordinal());
  const auto copy_from = [&](const void* source) {
    guard.check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, gpu.stream()),
                "copying to the GPU");
  };
  if (attributes_of(gpu, host).type != cudaMemoryTypeUnregistered) return copy_from(host);
  require_no_capture("Cuda", gpu, "copy to the GPU before the graph runs, or from pinned memory");

  const auto* const first = static_cast<const char*>(host);
  auto staged = within_memory(
      "Cuda", [&] { return std::make_unique<std::string>(first, bytes); }, bytes,
      " bytes on their way to the GPU");
  copy_from(staged->data());
  std::string* const in_flight =
      staged.release();  // lost if a call below fails, as it may be in use
  cudaStream_t side = gpu_state(gpu).side_stream.get();
  order_stream_after(gpu.ordinal(), side, gpu);
  const auto free = [](void* copy) { delete static_cast<std::string*>(copy); };
  guard.check(cudaLaunchHostFunc(side, free, in_flight), "copying to the GPU");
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
  if (gpu_state(waiter).graphs_come_later && current_capture(waiter) != current_capture(first))
    return;
  order_stream_after(waiter.ordinal(), waiter.stream(), first);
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
