// CUDA's error codes as exceptions, and the guard under which every CUDA call is made.
#pragma once

#include <cuda_runtime_api.h>

#include <new>
#include <string>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/detail/cuda/runtime/contexts.hpp"

namespace spvox {

/// A call to the CUDA runtime failed.
class CudaError : public Error {
 public:
  CudaError(const std::string& message, cudaError_t status) : Error(message), status_(status) {}

  [[nodiscard]] cudaError_t status() const noexcept { return status_; }

 private:
  cudaError_t status_;
};

namespace detail {

/// Clears the runtime's record of a failure, so that it does not surface in the caller's next
/// check.
inline bool succeeded(cudaError_t status) noexcept {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
  return status == cudaSuccess;
}

[[noreturn]] SPVOX_COLD void throw_status(cudaError_t status, std::string_view action,
                                          int ordinal) {
  const std::string what =
      message("Cuda", action, " failed on cuda:", ordinal, ": ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory(what + "; free tensors or use less input");
  if (status == cudaErrorNoKernelImageForDevice) {
    // Functions that launch kernels are inline, and the linker keeps the copy of any one file.
    throw CudaError(what + "; build spvox::compiled, and every .cu file that includes spvox, " +
                        "for this GPU's architecture",
                    status);
  }
  throw CudaError(what, status);
}

inline void check(cudaError_t status, std::string_view action, int ordinal) {
  if (!succeeded(status)) throw_status(status, action, ordinal);
}

/// Makes a GPU current, and the caller's current again afterwards. It opens no context on another.
class DeviceGuard {
 public:
  /// For destructors, which ask `selected()`.
  DeviceGuard(int ordinal, std::nothrow_t) noexcept
      : ordinal_(ordinal), status_(cudaGetDevice(&previous_)) {
    if (status_ != cudaSuccess || previous_ == ordinal) return;
    pushed_ = ContextStack::get().unopened(previous_);
    status_ = pushed_ ? ContextStack::get().push(ordinal) : cudaSetDevice(ordinal);
  }

  explicit DeviceGuard(int ordinal) : DeviceGuard(ordinal, std::nothrow) {
    check(status_, "selecting the device");
  }

  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

  ~DeviceGuard() {
    if (!selected() || previous_ == ordinal_) return;
    if (pushed_) {
      ContextStack::get().pop(ordinal_);
    } else {
      succeeded(cudaSetDevice(previous_));
    }
  }

  [[nodiscard]] bool selected() const noexcept { return succeeded(status_); }

  /// Throws if a call made under this guard failed.
  void check(cudaError_t status, std::string_view action) const {
    detail::check(status, action, ordinal_);
  }

 private:
  int ordinal_;
  int previous_ = 0;
  cudaError_t status_;
  bool pushed_ = false;
};

}  // namespace detail
}  // namespace spvox
