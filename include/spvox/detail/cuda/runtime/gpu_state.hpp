// What the handles on one GPU share.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "spvox/core/allocator.hpp"
#include "spvox/detail/cuda/runtime/thresholds.hpp"
#include "spvox/detail/cuda/runtime/tile_tuner.hpp"
#include "spvox/devices/cuda_error.hpp"
#include "spvox/devices/pair_method.hpp"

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
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

inline OwnedStream make_stream(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaStream_t stream = nullptr;
  guard.check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, {ordinal}};
}

inline OwnedEvent make_event(int ordinal, unsigned flags = cudaEventDisableTiming) {
  const DeviceGuard guard(ordinal);
  cudaEvent_t event = nullptr;
  guard.check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return {event, {ordinal}};
}

/// What the handles on one memory pool share, whatever their streams.
class GpuState {
 public:
  GpuState(int device, std::shared_ptr<Allocator<Cuda>> hook)
      : ordinal(existing(device)), allocator(std::move(hook)), side_stream(make_stream(ordinal)) {
    const DeviceGuard guard(ordinal);
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      guard.check(cudaDeviceGetAttribute(&value, which, ordinal), "reading an attribute");
      return value;
    };
    multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
    max_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    generation = attribute(cudaDevAttrComputeCapabilityMajor);
    guard.check(cudaDriverGetVersion(&driver_), "reading the driver's version");
    if (attribute(cudaDevAttrMemoryPoolsSupported) == 0) {
      if (allocator) return;
      fail("Cuda", "cuda:", ordinal, " has no memory pools; give the handle an Allocator");
    }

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

  /// Of the code that this GPU runs for `kernel`.
  [[nodiscard]] cudaFuncAttributes attributes(const void* kernel) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = attributes_.find(kernel); known != attributes_.end())
      return known->second;
    const DeviceGuard guard(ordinal);
    cudaFuncAttributes found{};
    guard.check(cudaFuncGetAttributes(&found, kernel), "looking up a kernel");
    return attributes_[kernel] = found;
  }

  /// Code for an older GPU would not wait, and drivers before 12.3 cannot capture such a launch.
  [[nodiscard]] bool launches_early(const void* kernel) {
    return generation >= 9 && driver_ >= 12030 && thresholds.early_launches &&
           attributes(kernel).ptxVersion >= 90;
  }

  /// How many kernels have had their limit on shared memory lifted. Each tile of the convolution is
  /// one.
  [[nodiscard]] std::size_t configured_kernels() {
    const std::scoped_lock lock(mutex_);
    return configured_.size();
  }

  int ordinal;
  std::shared_ptr<Allocator<Cuda>> allocator;
  /// For host functions, which would hold up a stream that has work to do.
  OwnedStream side_stream;
  int generation = 0;  // the major number of the compute capability
  int multiprocessors = 0;
  int max_shared_bytes = 0;
  cudaMemPool_t pool = nullptr;  // stays null on a GPU that has none
  std::atomic<PairMethod> pair_method = PairMethod::automatic;
  /// The caller has promised that a graph runs only after the work on streams outside its capture.
  std::atomic<bool> graphs_come_later = false;
  Thresholds thresholds;
  TileTuner tuner;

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
  int driver_ = 0;
  std::mutex mutex_;
  std::unordered_map<const void*, cudaFuncAttributes> attributes_;
  std::unordered_set<const void*> configured_;
};

}  // namespace spvox::detail
