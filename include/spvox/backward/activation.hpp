// The gradients of the activations.
#pragma once

#include <numbers>
#include <string_view>

#include "spvox/backward/gradient.hpp"
#include "spvox/nn/activation.hpp"

namespace spvox {
namespace detail {

struct ReluSlope {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    return choose(x <= 0, Sum{0}, gradient);
  }
};

template <class Sum>
struct LeakySlope {
  Sum negative_slope;

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    return gradient * choose(x > 0, Sum{1}, negative_slope);
  }
};

struct SigmoidSlope {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    const Sum small = decay(magnitude(x));
    return gradient * small / ((1 + small) * (1 + small));
  }
};

struct SiluSlope {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    const Sum gate = SigmoidFunction{}(x);
    return gradient * gate * (1 + x * (1 - gate));
  }
};

struct GeluSlope {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    constexpr auto peak = static_cast<Sum>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return gradient * (normal_distribution(x) + x * peak * decay(x * x / 2));
  }
};

template <class X, class Slope>
InputGradient<X> pointwise_backward(std::string_view operation, const X& x,
                                    const OutputGradient<X>& gradient, const Slope& slope) {
  using T = typename X::value_type;
  RowOperands operands(operation, x);
  const auto values = read_gradient(operands, gradient, matrix_of(x).shape());
  return tabulate<T>(x.device(), operands.rows, values.pitch,
                     zip<Accumulator<T>>(slope, operands.input, values));
}

}  // namespace detail

/// The output serves as `x` too, since it has the same signs. The slope at zero is 0.
template <FeatureRows X>
[[nodiscard]] detail::InputGradient<X> backward(ReLU /*layer*/, const X& x,
                                                const detail::OutputGradient<X>& gradient) {
  return detail::pointwise_backward("ReLU", x, gradient, detail::ReluSlope{});
}

template <FeatureRows X>
[[nodiscard]] detail::InputGradient<X> backward(LeakyReLU layer, const X& x,
                                                const detail::OutputGradient<X>& gradient) {
  using Sum = Accumulator<typename X::value_type>;
  return detail::pointwise_backward(
      "LeakyReLU", x, gradient, detail::LeakySlope<Sum>{static_cast<Sum>(layer.negative_slope)});
}

template <FeatureRows X>
[[nodiscard]] detail::InputGradient<X> backward(GELU /*layer*/, const X& x,
                                                const detail::OutputGradient<X>& gradient) {
  return detail::pointwise_backward("GELU", x, gradient, detail::GeluSlope{});
}

template <FeatureRows X>
[[nodiscard]] detail::InputGradient<X> backward(SiLU /*layer*/, const X& x,
                                                const detail::OutputGradient<X>& gradient) {
  return detail::pointwise_backward("SiLU", x, gradient, detail::SiluSlope{});
}

template <FeatureRows X>
[[nodiscard]] detail::InputGradient<X> backward(Sigmoid /*layer*/, const X& x,
                                                const detail::OutputGradient<X>& gradient) {
  return detail::pointwise_backward("Sigmoid", x, gradient, detail::SigmoidSlope{});
}

}  // namespace spvox
