// What the copies of one `Cuda` share.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "spvox/core/allocator.hpp"
#include "spvox/cuda/runtime/status.hpp"

namespace spvox {
class Cuda;
}

namespace spvox::detail {

/// Destroys a runtime object on its own GPU. The runtime defers that until queued work is done.
template <class Handle, cudaError_t (*Destroy)(Handle)>
struct Destroyer {
  int ordinal = 0;

  void operator()(Handle handle) const noexcept {
    if (const DeviceGuard guard(ordinal, std::nothrow); guard.selected())
      succeeded(Destroy(handle));
  }
};

template <class Handle, cudaError_t (*Destroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

inline OwnedEvent make_event(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaEvent_t event = nullptr;
  guard.check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, {ordinal}};
}

struct CudaBlock {
  void* memory = nullptr;
  std::size_t bytes = 0;
  Allocator<Cuda>* allocator = nullptr;  // null for the pool
  std::uint64_t capture = 0;             // in which it was made
};

/// What the handles on one memory pool share, whatever their streams.
class GpuState {
 public:
  GpuState(int device, std::shared_ptr<Allocator<Cuda>> hook)
      : ordinal(existing(device)), allocator(std::move(hook)) {
    const DeviceGuard guard(ordinal);
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      guard.check(cudaDeviceGetAttribute(&value, which, ordinal), "reading an attribute");
      return value;
    };
    multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
    max_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);

    // A pool of our own, because the default one belongs to the whole process and gives its memory
    // back at every wait.
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal};
    guard.check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
    own_pool_ = {pool, {ordinal}};
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    guard.check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep),
                "configuring a memory pool");
  }

  /// Lifts the limit on dynamic shared memory of a kernel with no static one. Each GPU keeps its
  /// own.
  void allow_shared_memory(const DeviceGuard& guard, const void* kernel) {
    const std::scoped_lock lock(mutex_);
    if (configured_.contains(kernel)) return;
    guard.check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes),
        "reserving shared memory");
    configured_.insert(kernel);
  }

  /// How many kernels have had that limit lifted. Each tile of the convolution is one.
  [[nodiscard]] std::size_t configured_kernels() {
    const std::scoped_lock lock(mutex_);
    return configured_.size();
  }

  int ordinal;
  std::shared_ptr<Allocator<Cuda>> allocator;
  int multiprocessors = 0;
  int max_shared_bytes = 0;
  cudaMemPool_t pool = nullptr;

 private:
  static int existing(int ordinal) {
    int count = 0;
    check(cudaGetDeviceCount(&count), "looking for GPUs", ordinal);
    if (ordinal < 0 || ordinal >= count) {
      fail("Cuda", "there is no cuda:", ordinal, "; use an ordinal from 0 to ", count - 1);
    }
    return ordinal;
  }

  Owned<cudaMemPool_t, cudaMemPoolDestroy> own_pool_;
  std::mutex mutex_;
  std::unordered_set<const void*> configured_;
};

/// A number for the graph capture that `stream` is part of, or 0. 0 too for a broken stream, which
/// the next call reports.
inline std::uint64_t capture_of(cudaStream_t stream) noexcept {
  auto status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  const bool known = succeeded(cudaStreamGetCaptureInfo(stream, &status, &id));
  return known && status != cudaStreamCaptureStatusNone ? id + 1 : 0;
}

/// A stream of a GPU.
class StreamState {
 public:
  StreamState(std::shared_ptr<GpuState> shared, std::optional<cudaStream_t> borrowed)
      : gpu(std::move(shared)) {
    const DeviceGuard guard(gpu->ordinal);
    if (borrowed) {
      stream = *borrowed;
      if (capture_of(stream) == 0) check_stream(guard);  // asking would spoil a capture
    } else {
      guard.check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
      own_stream_ = {stream, {gpu->ordinal}};
    }
  }

  /// If even the host has no memory left, the block is lost.
  void set_aside(const CudaBlock& block) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      set_aside_.push_back(block);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  std::vector<CudaBlock> take_set_aside() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(set_aside_, {});
  }

  std::shared_ptr<GpuState> gpu;
  cudaStream_t stream = nullptr;

 private:
  void check_stream(const DeviceGuard& guard) const {
    const int ordinal = gpu->ordinal;
#if CUDART_VERSION >= 12080
    int owner = 0;
    guard.check(cudaStreamGetDevice(stream, &owner), "looking up the stream");
    if (owner == ordinal) return;
    fail<DeviceMismatch>("Cuda", "the stream belongs to cuda:", owner, " but the ordinal is ",
                         ordinal, "; create the stream while cuda:", ordinal, " is current");
#else
    // These runtimes cannot name a stream's GPU, but they refuse it an event of another.
    const cudaError_t status = cudaEventRecord(make_event(ordinal).get(), stream);
    if (!succeeded(status) && status == cudaErrorInvalidResourceHandle) {
      fail<DeviceMismatch>("Cuda", "the stream does not belong to cuda:", ordinal,
                           "; create the stream while cuda:", ordinal, " is current");
    }
    guard.check(status, "looking up the stream");
#endif
  }

  Owned<cudaStream_t, cudaStreamDestroy> own_stream_;
  std::mutex mutex_;
  std::vector<CudaBlock> set_aside_;
};

}  // namespace spvox::detail
