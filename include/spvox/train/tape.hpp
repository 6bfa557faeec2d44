// Records a forward pass, and plays it backwards.
#pragma once

#include <memory>

#include "spvox/ops/loss/loss.hpp"
#include "spvox/train/gradients.hpp"
#include "spvox/train/recording.hpp"

namespace spvox {

/// One training pass through a model:
///
///   Tape tape(device, model);
///   auto gradients = tape.backward(cross_entropy(model(tape.track(x)), labels));
///
/// It keeps the activations until `backward` has used them. The model must outlive it and stay
/// where it is, since batch norms update their running statistics through it. `Sum` is `double` for
/// a model of `double`, and otherwise `float`. A tape and its tensors belong to one thread.
template <class Sum, DevicePolicy Device>
class Tape {
 public:
  template <class Model>
  Tape(const Device& device, Model& model, const TapeOptions& options = {})
      : recording_(std::make_shared<detail::Recording<Sum, Device>>(device, model, options)) {}

  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() { recording_->close(); }

  /// A `SparseTensor` or a `Tensor` as an input of the pass. Like labels, targets and all other
  /// operands, it is read again by `backward` and must not change before.
  template <class X>
  [[nodiscard]] Tracked<X, Sum> track(const X& x) const {
    return enter(x, false);
  }

  /// As `track`, and the result has a `gradient()` after `backward`.
  template <class X>
  [[nodiscard]] Tracked<X, Sum> watch(const X& x) const {
    return enter(x, true);
  }

  /// The gradients of `loss`. A tape plays once. Waits only as the backward functions do.
  [[nodiscard]] Gradients<Sum, Device> backward(const Loss<Sum, Device>& loss) {
    const auto& state = detail::Access::state(loss);
    if (state.recording != recording_)
      detail::fail("Tape::backward", "the loss is on another tape; play that one");
    if (!recording_->options.gradients) {
      detail::fail("Tape::backward", "this tape has kept nothing; make it with .gradients = true");
    }
    recording_->require_open();
    const auto seed = [&] {
      for (const auto& term : state.terms) term.seed(term.weight);
    };
    const auto flat = recording_->play(seed);
    return detail::Access::make<Gradients<Sum, Device>>(recording_->index, flat,
                                                        recording_->reached);
  }

 private:
  template <class X>
  [[nodiscard]] Tracked<X, Sum> enter(const X& x, bool watched) const {
    if constexpr (detail::require_same_device<Device, typename X::device_type>) {
      check_reachable("Tape", "the tape is", recording_->device, "the tensor is", x.device());
      recording_->require_open();
      using Slot = detail::Slot<typename X::value_type, Device>;
      return detail::Access::make<Tracked<X, Sum>>(
          x, detail::Trace<X, Sum>{recording_, watched ? std::make_shared<Slot>() : nullptr});
    }
  }

  std::shared_ptr<detail::Recording<Sum, Device>> recording_;
};

template <class Device, class Model>
Tape(const Device&, Model&, const TapeOptions& = {}) -> Tape<float, Device>;

}  // namespace spvox
