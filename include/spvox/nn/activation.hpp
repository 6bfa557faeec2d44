// Activations. Each takes a sparse tensor or a dense `[rows, channels]` one, and keeps NaN.
#pragma once

#include "spvox/core/epilogue.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/ops/pointwise.hpp"
#include "spvox/ops/smooth_functions.hpp"

namespace spvox {

/// `max(x, 0)`.
struct ReLU {
  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    const detail::RowOperands operands("ReLU", x);
    return detail::like(x,
                        detail::apply_epilogue(operands, {.activation = detail::Activation::relu}));
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// `x`, times `negative_slope` where it is negative.
struct LeakyReLU {
  double negative_slope = 0.01;

  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    const detail::RowOperands operands("LeakyReLU", x);
    const auto slope = static_cast<Accumulator<typename X::value_type>>(negative_slope);
    return detail::like(
        x, detail::apply_epilogue(
               operands, {.activation = detail::Activation::leaky_relu, .negative_slope = slope}));
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// `x` times the standard normal distribution function of `x`: PyTorch's default, not its `tanh`
/// approximation.
struct GELU {
  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    return detail::map_values<detail::GeluFunction>("GELU", x);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// `x * sigmoid(x)`.
struct SiLU {
  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    return detail::map_values<detail::SiluFunction>("SiLU", x);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// `1 / (1 + exp(-x))`.
struct Sigmoid {
  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    return detail::map_values<detail::SigmoidFunction>("Sigmoid", x);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// Returns its input. In a `Sequential` it holds the place, and so the key, of a dropout.
struct Identity {
  template <class X>
  [[nodiscard]] X operator()(const X& x) const {
    return x;
  }
};

namespace detail {

template <>
inline constexpr bool has_only_options<LeakyReLU> = true;

/// No activation, or one that an epilogue has.
struct FusedActivation {
  Activation kind = Activation::none;
  double negative_slope = 0;

  FusedActivation() = default;
  FusedActivation(ReLU) : kind(Activation::relu) {}
  FusedActivation(LeakyReLU leaky)
      : kind(Activation::leaky_relu), negative_slope(leaky.negative_slope) {}
};

}  // namespace detail
}  // namespace spvox
