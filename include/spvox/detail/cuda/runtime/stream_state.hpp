// What the copies of one `Cuda` share: a stream, and the state of its capture.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/detail/cuda/runtime/gpu_state.hpp"

namespace spvox::detail {

struct GraphNotes;

/// Stands for a capture that has failed and has not been ended. Such a one has no number.
inline constexpr std::uint64_t broken_capture = ~std::uint64_t{0};

/// A number for the graph capture that `stream` is part of, or 0. 0 too for a broken stream, which
/// the next call reports.
inline std::uint64_t capture_of(cudaStream_t stream) noexcept {
  auto status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  if (!succeeded(cudaStreamGetCaptureInfo(stream, &status, &id))) return 0;
  if (status == cudaStreamCaptureStatusInvalidated) return broken_capture;
  return status == cudaStreamCaptureStatusActive ? id + 1 : 0;
}

/// Memory made in a capture is only an address until its graph is launched. If that never happens,
/// as after a failed capture, the address may go to another, and must not be freed.
struct CaptureRecord {
  std::uint64_t id = 0;
  std::atomic<bool> launched = false;
  GraphNotes* notes = nullptr;  // while a `Graph` captures
};

struct CudaBlock {
  void* memory = nullptr;
  std::size_t bytes = 0;
  Allocator<Cuda>* allocator = nullptr;            // null for the pool
  std::shared_ptr<const CaptureRecord> capture{};  // in which it was made

  [[nodiscard]] bool exists() const { return !capture || capture->launched; }
};

/// Blocks that cannot be freed yet.
class WaitingBlocks {
 public:
  /// If even the host has no memory left, the block is lost.
  void add(const CudaBlock& block) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      blocks_.push_back(block);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  std::vector<CudaBlock> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(blocks_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<CudaBlock> blocks_;
};

/// A stream of a GPU.
class StreamState {
 public:
  StreamState(std::shared_ptr<GpuState> shared, std::optional<cudaStream_t> borrowed)
      : gpu(std::move(shared)), own_stream_(borrowed ? nullptr : make_stream(gpu->ordinal)) {
    stream = borrowed.value_or(own_stream_.get());
    const DeviceGuard guard(gpu->ordinal);
    if (borrowed && capture_of(stream) == 0) check_stream(guard);  // asking would spoil a capture
  }

  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState() { free_launched(); }

  /// Frees those of `unlaunched` whose graph has run since.
  void free_launched() noexcept {
    for (const CudaBlock& block : unlaunched.take()) {
      const DeviceGuard guard(gpu->ordinal, std::nothrow);
      if (block.exists() && guard.selected() && capture_of(stream) == 0) {
        succeeded(cudaFreeAsync(block.memory, stream));
      } else {
        unlaunched.add(block);
      }
    }
  }

  std::shared_ptr<GpuState> gpu;
  cudaStream_t stream = nullptr;
  /// The latest. No other thread may use a handle during a capture.
  std::shared_ptr<CaptureRecord> capture;
  /// Older memory that was let go of during a capture, whose graph may well read it.
  WaitingBlocks set_aside;
  /// Memory of a capture that was let go of before its graph ran.
  WaitingBlocks unlaunched;

 private:
  void check_stream(const DeviceGuard& guard) const {
    const int ordinal = gpu->ordinal;
#if CUDART_VERSION >= 12080
    int owner = 0;
    if (succeeded(cudaStreamGetDevice(stream, &owner))) {
      if (owner == ordinal) return;
      fail<DeviceMismatch>("Cuda", "the stream belongs to cuda:", owner, " but the ordinal is ",
                           ordinal, "; create the stream while cuda:", ordinal, " is current");
    }
#endif
    // Runtimes and drivers before 12.8 cannot name a stream's GPU, but refuse it an event of
    // another.
    const cudaError_t status = cudaEventRecord(make_event(ordinal).get(), stream);
    if (!succeeded(status) && status == cudaErrorInvalidResourceHandle) {
      fail<DeviceMismatch>("Cuda", "the stream does not belong to cuda:", ordinal,
                           "; create the stream while cuda:", ordinal, " is current");
    }
    guard.check(status, "looking up the stream");
  }

  OwnedStream own_stream_;
};

}  // namespace spvox::detail
