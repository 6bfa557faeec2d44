// What layers share: replacing, checking and training their parameters.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spvox/nn/random.hpp"
#include "spvox/ops/rows/activation.hpp"
#include "spvox/ops/rows/dropout.hpp"
#include "spvox/ops/rows/norm_parameters.hpp"
#include "spvox/state/model_state.hpp"

namespace spvox::detail {

/// A copy of `value` that can replace `parameter`. Layers replace parameters and never write to
/// them, so copies of a layer share memory and still stay independent.
template <class T, int Rank, class Device>
Tensor<const T, Rank, Device> replacement(std::string_view operation, std::string_view name,
                                          const Tensor<const T, Rank, Device>& parameter,
                                          const Tensor<const T, Rank, Device>& value) {
  check_reachable(operation, "the layer is", parameter.device(), text("the ", name, " is"),
                  value.device());
  if (value.shape() != parameter.shape()) {
    fail(operation, "the ", name, " must have the shape ", parameter.shape(), ", got ",
         value.shape());
  }
  return value.to(parameter.device());
}

template <class Sum, class Device>
Tensor<const Sum, 1, Device> ones(const Device& device, int count) {
  return {device, {count}, std::vector<Sum>(count, 1)};
}

/// The channels of a norm's options.
template <class Options>
int checked_norm(std::string_view operation, const Options& options) {
  check_eps(operation, options.eps);
  return checked_channels(operation, "channels", options.channels);
}

/// `option` is the one that gives a layer its `channels`.
template <class X>
void require_channels(std::string_view operation, const X& x, int channels,
                      std::string_view option) {
  const std::int64_t given = matrix_of(x).extent(1);
  if (given == channels) return;
  fail(operation, "the input has ", given, " channels but the layer takes ", channels,
       "; give it .", option, " = ", given);
}

template <>
inline constexpr bool has_only_options<LeakyReLU> = true;
template <>
inline constexpr bool has_only_options<Dropout> = true;

/// Hands on what a layer's backward function returned.
template <class Playing, class Layer, class SlotPointer, class T, int Rank, class Device>
void deliver(Playing& playing, const Layer& layer, const SlotPointer& input,
             const LayerGradients<T, Rank, Device>& gradients) {
  if (gradients.input) input->add(*gradients.input);
  playing.add(layer.weight(), gradients.weight.value(), layer.bias(), gradients.bias);
}

/// The tracked form of a layer with a weight and a bias.
template <class Layer, class X, class Sum, class... Target>
auto record_weighted(const Layer& layer, const Tracked<X, Sum>& x, const Target&... target) {
  const auto& [recording, slot] = trace_of(x);
  return derive(
      recording, layer(x.value(), target...), true,
      [layer, input = x.value(), slot = slot, target...](auto& playing, const auto& gradient) {
        // Argument-dependent look-up finds the `backward` beside the layer.
        deliver(
            playing, layer, slot,
            backward(layer, input, target..., gradient, BackwardOptions{.input = slot != nullptr}));
      });
}

}  // namespace spvox::detail
