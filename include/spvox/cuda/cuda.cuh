// The CUDA policy.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <optional>
#include <utility>

#include "spvox/core/device.hpp"
#include "spvox/cuda/context.cuh"

namespace spvox {

/// A handle on one GPU, one stream and a memory pool. Copies share them, and tensors keep them
/// alive. Work goes to this GPU whichever is current, and the current one stays so.
class Cuda : public detail::Policy {
 public:
  /// Creates a non-blocking stream. An `allocator` takes the place of the memory pool.
  explicit Cuda(int ordinal, std::shared_ptr<Allocator<Cuda>> allocator = nullptr)
      : state_(std::make_shared<detail::CudaContext>(ordinal, std::nullopt, std::move(allocator))) {
  }

  /// Borrows `stream`, which must outlive every tensor and layer on this handle. Throws
  /// `DeviceMismatch` if it belongs to another GPU.
  Cuda(int ordinal, cudaStream_t stream, std::shared_ptr<Allocator<Cuda>> allocator = nullptr)
      : state_(std::make_shared<detail::CudaContext>(ordinal, stream, std::move(allocator))) {}

  // Moves copy, so that no handle is ever empty.
  Cuda(const Cuda&) = default;
  Cuda& operator=(const Cuda&) = default;
  ~Cuda() = default;

  [[nodiscard]] int ordinal() const { return state_->ordinal; }
  [[nodiscard]] cudaStream_t stream() const { return state_->stream; }

  /// Waits for the stream.
  void synchronize() const {
    const detail::DeviceGuard guard(ordinal());
    guard.check(cudaStreamSynchronize(stream()), "waiting for the stream");
  }

  /// Whether both are copies of one handle.
  friend bool operator==(const Cuda& a, const Cuda& b) { return a.state_ == b.state_; }

 private:
  friend detail::Access;

  std::shared_ptr<detail::CudaContext> state_;
};

}  // namespace spvox
