// Activations. Each takes a sparse tensor or a dense `[rows, channels]` one, and keeps NaN.
#pragma once

#include <numbers>
#include <string_view>

#include "spvox/detail/kernel/epilogue.hpp"
#include "spvox/detail/kernel/smooth_functions.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

// A formula gives the value at `x`, and with the output's gradient it gives the input's.

template <class Sum>
struct ReluFormula {
  static constexpr std::string_view name = "ReLU";

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return choose(x < 0, Sum{0}, x); }
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    return choose(x <= 0, Sum{0}, gradient);
  }
};

template <class Sum>
struct LeakyFormula {
  static constexpr std::string_view name = "LeakyReLU";

  Sum slope;

  explicit LeakyFormula(double negative_slope) : slope(static_cast<Sum>(negative_slope)) {}

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const {
    return x * choose(x < 0, slope, Sum{1});
  }
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    return gradient * choose(x > 0, Sum{1}, slope);
  }
};

template <class Sum>
struct GeluFormula {
  static constexpr std::string_view name = "GELU";
  static constexpr std::string_view node = "Gelu";

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return x * normal_distribution(x); }
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    constexpr auto peak = static_cast<Sum>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return gradient * (normal_distribution(x) + x * peak * decay(x * x / 2));
  }
};

template <class Sum>
struct SiluFormula {
  static constexpr std::string_view name = "SiLU";
  static constexpr std::string_view node = "Silu";

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return x * logistic(x); }
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    const Sum gate = logistic(x);
    return gradient * gate * (1 + x * (1 - gate));
  }
};

template <class Sum>
struct SigmoidFormula {
  static constexpr std::string_view name = "Sigmoid";
  static constexpr std::string_view node = "Sigmoid";

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return logistic(x); }
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x, Sum gradient) const {
    const Sum small = decay(magnitude(x));
    return gradient * small / ((1 + small) * (1 + small));
  }
};

/// Calls `visit` with each formula that has no option. A `Network` runs it for its type of `node`.
template <class Sum, class Visit>
void for_each_formula(const Visit& visit) {
  visit(GeluFormula<Sum>{});
  visit(SiluFormula<Sum>{});
  visit(SigmoidFormula<Sum>{});
}

template <class T, class Formula, class Device>
Tensor<T, 2, Device> map_values(const RowOperands<T, Device>& operands, const Formula& formula) {
  static_assert(require_feature_type<T>);
  return tabulate<T>(operands.device(), operands.rows, operands.input.pitch,
                     zip<Accumulator<T>>(formula, operands.input));
}

template <class T, class Formula, class Device>
Tensor<T, 2, Device> map_gradients(const RowOperands<T, Device>& operands, Matrix<const T> gradient,
                                   const Formula& formula) {
  return tabulate<T>(operands.device(), operands.rows, gradient.pitch,
                     zip<Accumulator<T>>(formula, operands.input, gradient));
}

template <FeatureRows X, class Formula>
ResultFor<X> activate(const X& x, const Formula& formula) {
  return replace_features(x, map_values(RowOperands(Formula::name, x), formula));
}

template <class X, class Formula>
OutputRows<X> activate_backward(const X& x, const OutputGradient<X>& gradient,
                                const Formula& formula) {
  RowOperands operands(Formula::name, x);
  return map_gradients(operands, read_gradient(operands, gradient, operands.shape()), formula);
}

template <class X, class Sum, class Formula>
auto activate(const Tracked<X, Sum>& x, const Formula& formula) {
  return derive_from(x, activate(x.value(), formula),
                     [input = x.value(), formula](const auto& gradient) {
                       return activate_backward(input, gradient, formula);
                     });
}

}  // namespace detail

/// `max(x, 0)`.
struct ReLU {
  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    return detail::activate(x, detail::ReluFormula<Accumulator<typename X::value_type>>{});
  }
};

/// The output serves as `x` too, since it has the same signs. The slope at zero is 0.
template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> backward(ReLU /*layer*/, const X& x,
                                             const detail::OutputGradient<X>& gradient) {
  return detail::activate_backward(x, gradient,
                                   detail::ReluFormula<Accumulator<typename X::value_type>>{});
}

/// `x`, times `negative_slope` where it is negative.
struct LeakyReLU {
  double negative_slope = 0.01;

  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    return detail::activate(
        x, detail::LeakyFormula<Accumulator<typename X::value_type>>{negative_slope});
  }
};

template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> backward(LeakyReLU layer, const X& x,
                                             const detail::OutputGradient<X>& gradient) {
  return detail::activate_backward(
      x, gradient, detail::LeakyFormula<Accumulator<typename X::value_type>>{layer.negative_slope});
}

/// `x` times the standard normal distribution function of `x`: PyTorch's default, not its `tanh`
/// approximation.
struct GELU {
  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    return detail::activate(x, detail::GeluFormula<Accumulator<typename X::value_type>>{});
  }
};

template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> backward(GELU /*layer*/, const X& x,
                                             const detail::OutputGradient<X>& gradient) {
  return detail::activate_backward(x, gradient,
                                   detail::GeluFormula<Accumulator<typename X::value_type>>{});
}

/// `x * sigmoid(x)`.
struct SiLU {
  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    return detail::activate(x, detail::SiluFormula<Accumulator<typename X::value_type>>{});
  }
};

template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> backward(SiLU /*layer*/, const X& x,
                                             const detail::OutputGradient<X>& gradient) {
  return detail::activate_backward(x, gradient,
                                   detail::SiluFormula<Accumulator<typename X::value_type>>{});
}

/// `1 / (1 + exp(-x))`.
struct Sigmoid {
  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    return detail::activate(x, detail::SigmoidFormula<Accumulator<typename X::value_type>>{});
  }
};

template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> backward(Sigmoid /*layer*/, const X& x,
                                             const detail::OutputGradient<X>& gradient) {
  return detail::activate_backward(x, gradient,
                                   detail::SigmoidFormula<Accumulator<typename X::value_type>>{});
}

/// Returns its input. In a `Sequential` it holds the place, and so the key, of a dropout.
struct Identity {
  template <class X>
  [[nodiscard]] X operator()(const X& x) const {
    return x;
  }
};

namespace detail {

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
