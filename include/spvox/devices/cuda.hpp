// The CUDA policy.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "spvox/core/device.hpp"
#include "spvox/detail/cuda/runtime/stream_state.hpp"

namespace spvox {

/// A handle on one GPU, one stream and a memory pool. Copies share them, and tensors keep them
/// alive. Work goes to this GPU whichever is current, and the current one stays so.
class Cuda : public detail::Policy {
 public:
  /// Creates a non-blocking stream. An `allocator` takes the place of the memory pool.
  explicit Cuda(int ordinal, std::shared_ptr<Allocator<Cuda>> allocator = nullptr)
      : Cuda(std::make_shared<detail::GpuState>(ordinal, std::move(allocator)), std::nullopt) {}

  /// Borrows `stream`, which must outlive every tensor and layer on this handle. Throws
  /// `DeviceMismatch` if it belongs to another GPU.
  Cuda(int ordinal, cudaStream_t stream, std::shared_ptr<Allocator<Cuda>> allocator = nullptr)
      : Cuda(std::make_shared<detail::GpuState>(ordinal, std::move(allocator)), stream) {}

  // Moves copy, so that no handle is ever empty.
  SPVOX_SHARED Cuda(const Cuda&) = default;
  SPVOX_SHARED Cuda& operator=(const Cuda&) = default;
  SPVOX_SHARED ~Cuda() = default;

  [[nodiscard]] int ordinal() const { return state_->gpu->ordinal; }
  [[nodiscard]] cudaStream_t stream() const { return state_->stream; }

  /// A handle that borrows `stream` and shares this one's memory pool or allocator. It is cheap,
  /// so it suits every call, and a stream that is being captured.
  [[nodiscard]] Cuda on_stream(cudaStream_t stream) const {
    return stream == this->stream() ? *this : Cuda(state_->gpu, stream);
  }

  /// For later work of every handle that shares this one's memory pool or allocator.
  void set_pair_method(PairMethod method) const { state_->gpu->pair_method = method; }
  [[nodiscard]] PairMethod pair_method() const { return state_->gpu->pair_method; }

  /// With tuning, the first convolution of each kind and size times its tiles, which waits. Later
  /// ones take the quickest. No result changes. It too holds for all those handles.
  void set_tuning(bool on) const { state_->gpu->tuner.on = on; }
  [[nodiscard]] bool tuning() const { return state_->gpu->tuner.on; }

  /// Waits for the stream.
  void synchronize() const {
    const detail::DeviceGuard guard(ordinal());
    guard.check(cudaStreamSynchronize(stream()), "waiting for the stream");
  }

  /// Waits for the stream, and gives the pool's idle memory back to the GPU. So it does with the
  /// idle memory of all graphs on this GPU, which take it again at their next launch.
  void release_cached_memory() const {
    const detail::DeviceGuard guard(ordinal());
    if (detail::capture_of(stream()) != 0) {
      detail::fail("release_cached_memory",
                   "the stream is being captured; call it outside the graph");
    }
    if (!state_->gpu->pool) return;
    state_->free_launched();
    synchronize();
    guard.check(cudaMemPoolTrimTo(state_->gpu->pool, 0), "trimming a memory pool");
    guard.check(cudaDeviceGraphMemTrim(ordinal()), "trimming the memory of graphs");
  }

  /// Whether both are copies of one handle.
  friend bool operator==(const Cuda& a, const Cuda& b) { return a.state_ == b.state_; }

 private:
  friend detail::Access;

  Cuda(std::shared_ptr<detail::GpuState> gpu, std::optional<cudaStream_t> stream)
      : state_(std::make_shared<detail::StreamState>(std::move(gpu), stream)) {}

  std::shared_ptr<detail::StreamState> state_;
};

namespace detail {

inline GpuState& gpu_state(const Cuda& gpu) { return *Access::state(gpu)->gpu; }

/// Whether to find the cells that `rows` reach in a grid through a bitmap.
inline bool suits_cell_map(const Cuda& gpu, int key_bits, std::int64_t cells, int rows) {
  return gpu.pair_method() == PairMethod::automatic && key_bits <= 32 &&
         cells <= std::int64_t{rows} * gpu_state(gpu).thresholds.two_level_map_cells;
}

inline bool suits_first_members(const Cuda& gpu, int most) {
  return most <= gpu_state(gpu).thresholds.mapped_max_points;
}

inline bool builds_pairs_together(const Cuda& gpu) {
  return gpu_state(gpu).thresholds.pairs_together;
}

}  // namespace detail
}  // namespace spvox
