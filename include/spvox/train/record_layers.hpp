// The layers on tracked tensors. Each runs its forward pass, and leaves a step that calls its
// backward function.
#pragma once

#include <optional>

#include "spvox/backward/activation.hpp"
#include "spvox/backward/batch_norm.hpp"
#include "spvox/backward/convolution.hpp"
#include "spvox/backward/layer_norm.hpp"
#include "spvox/backward/lookup.hpp"
#include "spvox/backward/pooling.hpp"
#include "spvox/train/tracked.hpp"

namespace spvox::detail {

/// Hands on what a layer's backward function returned.
template <class Playing, class Layer, class SlotPointer, class T, int Rank, class Device>
void deliver(Playing& playing, const Layer& layer, const SlotPointer& input,
             const LayerGradients<T, Rank, Device>& gradients) {
  using Bias = Tensor<const Accumulator<T>, 1, Device>;
  if (gradients.input) input->add(*gradients.input);
  playing.add(layer.weight(), gradients.weight);
  if (const std::optional<Bias>& bias = layer.bias(); bias && gradients.bias)
    playing.add(*bias, *gradients.bias);
}

/// A layer with no parameters.
template <class Layer, class X, class Sum>
  requires has_only_options<Layer>
auto record(const Layer& layer, const Tracked<X, Sum>& x) {
  return derive_from(x, layer(x.value()), [layer, input = x.value()](const auto& gradient) {
    return backward(layer, input, gradient);
  });
}

template <class Layer, class X, class Sum, class... Target>
auto record_weighted(const Layer& layer, const Tracked<X, Sum>& x, const Target&... target) {
  const auto& [recording, slot] = trace_of(x);
  return derive(
      recording, layer(x.value(), target...), true,
      [layer, input = x.value(), slot = slot, target...](auto& playing, const auto& gradient) {
        deliver(playing, layer, slot,
                backward(layer, input, target..., gradient, {.input = slot != nullptr}));
      });
}

/// The backward pass of `record_fused`. Of the two activations, the output tells the slope.
template <class X, class Sum>
struct FusedStep {
  using T = typename X::value_type;
  using Device = typename X::device_type;

  X input;
  std::shared_ptr<Slot<T, Device>> input_slot;
  std::shared_ptr<Slot<T, Device>> residual_slot;
  FusedActivation activation;
  std::optional<BatchNorm1d<T, Device>> norm;
  std::optional<BatchStatistics<Sum, Device>> statistics{};
  std::optional<Like<X>> activated{};

  void operator()(Recording<Sum, Device>& playing, Tensor<T, 2, Device> gradient) const {
    if (activated) {
      gradient = activation.kind == Activation::relu
                     ? backward(ReLU{}, *activated, gradient)
                     : backward(LeakyReLU{activation.negative_slope}, *activated, gradient);
    }
    if (residual_slot) residual_slot->add(gradient);
    if (norm) {
      const BackwardOptions wanted{.input = input_slot != nullptr};
      deliver(playing, *norm, input_slot,
              statistics ? backward(*norm, input, *statistics, gradient, wanted)
                         : backward(*norm, input, gradient, wanted));
    } else if (input_slot) {
      input_slot->add(gradient);
    }
  }
};

/// A norm, a residual and an activation in one pass. In training they cannot be the convolution's
/// own epilogue, since the norm needs all of its sums first.
template <class X, class Sum>
Tracked<Like<X>, Sum> record_fused(std::string_view operation, const Tracked<X, Sum>& x,
                                   const Fused<Tracked<Like<X>, Sum>>& fused) {
  const auto& [recording, slot] = trace_of(x);
  recording->require_open();
  FusedStep<X, Sum> step{x.value(), slot, nullptr, fused.activation, fused.norm};
  Fused<Like<X>> plain{.norm = fused.norm, .activation = fused.activation};
  RowOperands operands(operation, x.value());
  X rows = x.value();
  if (fused.residual) {
    require_same_tape(operation, x, *fused.residual);
    rows = joined_rows(operation, rows, "the residual", fused.residual->value());
    step.residual_slot = trace_of(*fused.residual).slot;
    plain.residual = fused.residual->value();
  }
  auto* const member = fused.norm ? &recording->member(*fused.norm) : nullptr;
  if (member && recording->options.batch_statistics) {
    step.statistics = batch_statistics(x.value());
    plain.norm = with_statistics(*member, *step.statistics);
  }
  const auto y =
      like(rows, apply_epilogue(operands, fused_epilogue(operands, operands.input.pitch, plain)));
  if (fused.activation.kind != Activation::none) step.activated = y;
  if (member && step.statistics) update_running_statistics(*member, x.value(), *step.statistics);
  return derive(recording, y, member || slot || step.residual_slot, step);
}

/// A convolution or a `Linear`.
template <class Layer, class X, class Sum, class... Target>
Tracked<Like<X>, Sum> record(const Layer& layer, const Tracked<X, Sum>& x,
                             Fused<Tracked<Like<X>, Sum>> fused, const Target&... target) {
  auto y = record_weighted(layer, x, target...);
  trace_of(x).recording->require_member(layer);
  // Below zero, a slope hides the sign of the input.
  const double slope = fused.activation.negative_slope;
  if (slope < 0) fused.activation = {};
  if (fused.norm || fused.residual || fused.activation.kind != Activation::none)
    y = record_fused("Fused", y, fused);
  return slope < 0 ? LeakyReLU{slope}(y) : y;
}

template <class T, class Device, class X, class Sum>
Tracked<Like<X>, Sum> record(const BatchNorm1d<T, Device>& layer, const Tracked<X, Sum>& x) {
  if constexpr (require_input<T, Device, X>) return record_fused("BatchNorm1d", x, {.norm = layer});
}

template <class T, class Device, class X, class Sum>
Tracked<Like<X>, Sum> record(const LayerNorm<T, Device>& layer, const Tracked<X, Sum>& x) {
  auto y = record_weighted(layer, x);
  if (layer.options().affine) trace_of(x).recording->require_member(layer);
  return y;
}

template <class T, class Device, class X, class Sum>
auto record(const Embedding<T, Device>& layer, const Tracked<X, Sum>& indices) {
  auto y = derive(trace_of(indices).recording, layer(indices.value()), true,
                  [layer, rows = indices.value()](auto& playing, const auto& gradient) {
                    playing.add(layer.weight(), backward(layer, rows, gradient));
                  });
  trace_of(indices).recording->require_member(layer);
  return y;
}

}  // namespace spvox::detail
