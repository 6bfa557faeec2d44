// Captures a frame's work once, and replays it.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/detail/cells/pending_checks.hpp"
#include "spvox/detail/cuda/runtime/memory.hpp"

namespace spvox {
namespace detail {

/// Ends the capture even if the frame throws, so that the stream stays usable.
class Capture {
 public:
  explicit Capture(const Cuda& gpu) : gpu_(gpu) {
    require_no_capture("Graph", gpu, "capture the frame as part of that graph, without a Graph");
    const DeviceGuard guard(gpu.ordinal());
    // In this mode the other threads of the process may go on using their own streams.
    guard.check(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeThreadLocal),
                "starting a capture");
    record->id = capture_of(gpu.stream());
    record->notes = &notes;
    Access::state(gpu)->capture = record;
  }

  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  ~Capture() {
    clean_up();
    const DeviceGuard guard(gpu_.ordinal(), std::nothrow);
    if (!guard.selected()) return;
    if (!ended_) succeeded(cudaStreamEndCapture(gpu_.stream(), &graph_));
    if (graph_) succeeded(cudaGraphDestroy(graph_));
  }

  Owned<cudaGraphExec_t, cudaGraphExecDestroy> instantiate() {
    const DeviceGuard guard(gpu_.ordinal());
    clean_up();
    ended_ = true;
    guard.check(cudaStreamEndCapture(gpu_.stream(), &graph_), "capturing a graph");
    cudaGraphExec_t executable = nullptr;
    // The result outlives the capture, so each launch has to free that of the one before.
    guard.check(cudaGraphInstantiate(&executable, graph_, cudaGraphInstantiateFlagAutoFreeOnLaunch),
                "instantiating a graph");
    return {executable, {gpu_.ordinal()}};
  }

  std::shared_ptr<CaptureRecord> record = std::make_shared<CaptureRecord>();
  GraphNotes notes;

 private:
  /// Memory that this frees before the end of the capture is freed by the graph.
  void clean_up() noexcept {
    record->notes = nullptr;
    for (const auto& step : std::exchange(notes.clean_ups, {})) step();
  }

  Cuda gpu_;
  cudaGraph_t graph_ = nullptr;
  bool ended_ = false;
};

}  // namespace detail

/// The work that one call of `frame()` issues on `gpu`, as a CUDA graph. Give it new input by
/// writing to the tensors that it read. One thread at a time may use it.
///
/// The graph keeps `frame`, and so the models and tensors that it holds by value; what it holds by
/// reference must stay alive and not be reloaded. All of them must be on the handle `gpu`.
template <class Result>
class Graph {
  static_assert(!std::is_void_v<Result>,
                "spvox: return the frame's last sparse tensor, or its coordinates, to check() it");

 public:
  /// Captures the frame and launches it once. Throws `InvalidArgument` if an operation would wait.
  template <class Frame>
  Graph(const Cuda& gpu, Frame frame)
      : Graph(gpu, std::make_shared<Frame>(std::move(frame)), detail::Capture(gpu)) {}

  /// Does not wait or allocate. The tensors of the result get new values, in stream order.
  const Result& replay() {
    detail::require_unmoved("Graph", executable_ != nullptr);
    const detail::DeviceGuard guard(gpu_.ordinal());
    guard.check(cudaGraphLaunch(executable_.get(), gpu_.stream()), "launching a graph");
    return result_;
  }

  /// Throws the first bad index or label that `gather_rows`, `Embedding` or `cross_entropy` met in
  /// the last launch. Waits once if the frame has any of them. Coordinates carry all other faults.
  void check() const { checks_.raise_first(gpu_); }

  /// What `frame` returned.
  [[nodiscard]] const Result& result() const { return result_; }

 private:
  template <class Frame>
  Graph(const Cuda& gpu, const std::shared_ptr<Frame>& frame, detail::Capture&& capture)
      : gpu_(gpu),
        frame_(frame),
        result_((*frame)()),
        checks_(capture.notes.checks),
        executable_(capture.instantiate()) {
    for (const detail::CudaBlock& block : detail::Access::state(gpu)->set_aside.take()) {
      dropped_.push_back(detail::own(gpu, block));
    }
    replay();
    capture.record->launched = true;
  }

  Cuda gpu_;
  std::shared_ptr<void> frame_;
  std::vector<detail::Buffer<void>> dropped_;  // older memory that the frame let go of
  Result result_;
  detail::PendingChecks checks_;
  detail::Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

template <class Frame>
Graph(const Cuda&, Frame) -> Graph<std::remove_cvref_t<std::invoke_result_t<Frame&>>>;

}  // namespace spvox
