// Multiplies each row by a matrix. It runs the convolution's kernels, with no pairs.
#pragma once

#include "spvox/ops/window/convolution.hpp"

namespace spvox {
namespace detail {

inline NoPairs no_pairs() { return {}; }

}  // namespace detail

/// Each row times a weight that was packed from `[out_channels, in_channels]`, and then `steps`.
template <FeatureRows X, class T, class Device>
[[nodiscard]] detail::ResultFor<X> linear(const X& x, const PackedWeight<T, Device>& weight,
                                          const FusedSteps<detail::ResultFor<X>>& steps = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    return detail::convolve_as("linear", x, detail::no_pairs, weight, steps);
  }
}

template <FeatureRows X, class T, class Device>
void linear_into(const X& x, const PackedWeight<T, Device>& weight,
                 const detail::OutputRows<X>& output,
                 const FusedSteps<detail::ResultFor<X>>& steps = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    detail::convolve_as("linear_into", x, detail::no_pairs, weight, steps, &output);
  }
}

/// The gradients of `linear` with a bias and no other step.
template <FeatureRows X, class T, class Device>
[[nodiscard]] LayerGradients<T, 2, Device> linear_backward(
    const X& x, const PackedWeight<T, Device>& weight, const detail::OutputGradient<X>& gradient,
    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    constexpr std::string_view name = "linear_backward";
    const auto shape = detail::checked_weight_shape<2>(name, detail::weight_state(weight), {});
    return detail::new_gradients<2>(x, shape, wanted, [&](const auto& buffers) {
      detail::convolve_backward_as(name, x, detail::no_pairs, weight, gradient, buffers);
    });
  }
}

template <FeatureRows X, class T, class Device>
void linear_backward_into(const X& x, const PackedWeight<T, Device>& weight,
                          const detail::OutputGradient<X>& gradient,
                          const detail::BuffersFor<X, 2>& buffers) {
  if constexpr (detail::require_input<T, Device, X>) {
    detail::convolve_backward_as("linear_backward_into", x, detail::no_pairs, weight, gradient,
                                 buffers);
  }
}

}  // namespace spvox
