// Works on a GPU without making it the thread's own.
//
// `cudaSetDevice` opens a context, of some hundred megabytes, on the GPU that it selects. A thread
// that never chose one is on GPU 0, so giving that back would open a context there. The driver's
// stack of contexts has no such cost: a pop leaves the thread as it was, even with no context.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __linux__
#include <dlfcn.h>
#endif

namespace spvox::detail {

/// Functions of the driver that the runtime has loaded; a program need not link to it. Each gives 0
/// for success.
class ContextStack {
 public:
  /// Call it after the runtime's first call.
  static const ContextStack& get() noexcept {
    static const ContextStack stack;
    return stack;
  }

  /// Whether `cudaSetDevice(ordinal)` would open a context that `push` and `pop` can do without.
  [[nodiscard]] bool unopened(int ordinal) const noexcept {
    unsigned flags = 0;
    int active = 1;
    return found_ && state_(ordinal, &flags, &active) == 0 && active == 0;
  }

  [[nodiscard]] cudaError_t push(int ordinal) const noexcept {
    // The runtime then holds the context too, so that `pop` does not close it.
    if (const cudaError_t status = cudaInitDevice(ordinal, 0, 0); status != cudaSuccess)
      return status;
    void* context = nullptr;
    if (retain_(&context, ordinal) != 0) return cudaErrorDevicesUnavailable;
    if (push_(context) == 0) return cudaSuccess;
    release_(ordinal);
    return cudaErrorDevicesUnavailable;
  }

  void pop(int ordinal) const noexcept {
    void* context = nullptr;
    pop_(&context);
    release_(ordinal);
  }

 private:
  ContextStack() noexcept {
#ifdef __linux__
    void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(driver, name));
      return function != nullptr;
    };
    found_ = driver && find(state_, "cuDevicePrimaryCtxGetState") &&
             find(retain_, "cuDevicePrimaryCtxRetain") &&
             find(release_, "cuDevicePrimaryCtxRelease_v2") && find(push_, "cuCtxPushCurrent_v2") &&
             find(pop_, "cuCtxPopCurrent_v2");
#endif
  }

  bool found_ = false;
  int (*state_)(int, unsigned*, int*) = nullptr;
  int (*retain_)(void**, int) = nullptr;
  int (*release_)(int) = nullptr;
  int (*push_)(void*) = nullptr;
  int (*pop_)(void**) = nullptr;
};

}  // namespace spvox::detail
