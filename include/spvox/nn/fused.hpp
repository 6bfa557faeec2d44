// The layers that can follow a convolution without a pass over memory of their own.
#pragma once

#include <optional>

#include "spvox/nn/batch_norm.hpp"

namespace spvox {

/// Steps that a convolution or a `Linear` applies to its sums before it stores its `Output`, in
/// this order. In inference they cost no pass over memory, and narrow features are rounded once.
template <class Output>
struct Fused {
  std::optional<BatchNorm1d<typename Output::value_type, typename Output::device_type>> norm{};
  /// On the output's own coordinates, with the output's channels.
  std::optional<typename detail::ReadOnly<Output>::type> residual{};
  /// `ReLU{}` or a `LeakyReLU`. The other activations are layers of their own.
  detail::FusedActivation activation{};
};

namespace detail {

/// The layers whose call takes a `Fused`.
struct Fusing : Stateful {};

/// For rows of `channels`.
template <class Output>
FusedSteps<Output> steps_of(std::string_view operation, std::int64_t channels,
                            const Fused<Output>& fused) {
  FusedSteps<Output> steps{{}, {}, fused.residual, fused.activation};
  if (fused.norm) {
    Access::state(*fused.norm).require_rows(operation, channels);
    steps.norm = Access::state(*fused.norm).folded;
  }
  return steps;
}

/// The backward pass of `record_fused`. Of the two activations, the output tells the slope.
template <class X, class Sum>
struct FusedBackward {
  using T = typename X::value_type;
  using Device = typename X::device_type;

  X input;
  std::shared_ptr<Slot<T, Device>> input_slot;
  std::shared_ptr<Slot<T, Device>> residual_slot;
  FusedActivation activation;
  std::optional<BatchNorm1d<T, Device>> norm;
  std::optional<BatchStatistics<Sum, Device>> statistics{};
  std::optional<ResultFor<X>> activated{};

  void operator()(Recording<Sum, Device>& playing, Tensor<T, 2, Device> gradient) const {
    if (norm) return through_norm(playing, *norm, gradient);
    if (activated) {
      gradient = activation.kind == Activation::relu
                     ? backward(ReLU{}, *activated, gradient)
                     : backward(LeakyReLU{activation.negative_slope}, *activated, gradient);
    }
    if (residual_slot) residual_slot->add(gradient);
    if (input_slot) input_slot->add(gradient);
  }

  /// The norm's kernels take the activation's slope as they read.
  void through_norm(Recording<Sum, Device>& playing, const BatchNorm1d<T, Device>& layer,
                    const Tensor<T, 2, Device>& gradient) const {
    AfterNorm<X> after{.activation = activation};
    if (activated) after.activated = matrix_of(*activated);
    if (activated && residual_slot) after.residual = allocate_like(input);
    const auto gradients =
        layer_backward(layer, input, statistics.value_or(Access::state(layer).running),
                       statistics ? NormMode::training : NormMode::evaluation, gradient,
                       BackwardOptions{.input = input_slot != nullptr}, after);
    if (residual_slot) residual_slot->add(after.residual.value_or(gradient));
    deliver(playing, layer, input_slot, gradients);
  }
};

/// A norm, a residual and an activation in one pass. In training they cannot be the convolution's
/// own epilogue, since the norm needs all of its sums first.
template <class X, class Sum>
Tracked<ResultFor<X>, Sum> record_fused(std::string_view operation, const Tracked<X, Sum>& x,
                                        const Fused<Tracked<ResultFor<X>, Sum>>& fused) {
  const auto& [recording, slot] = trace_of(x);
  recording->require_open();
  FusedBackward<X, Sum> step{x.value(), slot, nullptr, fused.activation, fused.norm};
  Fused<ResultFor<X>> plain{.norm = fused.norm, .activation = fused.activation};
  if (fused.residual) {
    require_same_tape(operation, x, *fused.residual);
    step.residual_slot = trace_of(*fused.residual).slot;
    plain.residual = fused.residual->value();
  }
  auto* const member = fused.norm ? &recording->member(*fused.norm) : nullptr;
  auto steps = steps_of(operation, matrix_of(x.value()).extent(1), plain);
  std::optional<TrainedNorm<Accumulator<typename X::value_type>, typename X::device_type>> trained;
  if (member && recording->options.batch_statistics) {
    trained = train_norm(operation, Access::state(*member), x.value());
    step.statistics = trained->batch;
    steps.norm = trained->folded;
  }
  const auto y = apply_steps(operation, x.value(), steps, allocate_like(x.value()));
  if (fused.activation.kind != Activation::none) step.activated = y;
  if (trained) Access::state(*member) = trained->next;
  return derive(recording, y, member || slot || step.residual_slot, step);
}

/// A convolution or a `Linear`.
template <class Layer, class X, class Sum, class... Target>
Tracked<ResultFor<X>, Sum> record_with_steps(const Layer& layer, const Tracked<X, Sum>& x,
                                             Fused<Tracked<ResultFor<X>, Sum>> fused,
                                             const Target&... target) {
  static_assert(
      require_same_device<std::remove_cvref_t<decltype(layer.device())>, typename X::device_type>);
  auto y = record_weighted(layer, x, target...);
  trace_of(x).recording->require_member(layer);
  // Below zero, a slope hides the sign of the input.
  const double slope = fused.activation.negative_slope;
  if (slope < 0) fused.activation = {};
  if (fused.norm || fused.residual || fused.activation.kind != Activation::none)
    y = record_fused("Fused", y, fused);
  return slope < 0 ? LeakyReLU{slope}(y) : y;
}

}  // namespace detail
}  // namespace spvox
