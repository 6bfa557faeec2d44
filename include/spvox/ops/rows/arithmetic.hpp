// Products, differences and multiples of rows, and slices of their channels.
#pragma once

#include <numeric>
#include <string_view>

#include "spvox/ops/rows/combine.hpp"

namespace spvox {
namespace detail {

struct ProductOrDifference {
  bool product;

  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return choose(product, a * b, a - b);
  }
};

template <class T, class Device>
Tensor<T, 2, Device> combine_rows(const Device& device, Rows rows, ProductOrDifference function,
                                  Matrix<const T> a, Matrix<const T> b) {
  return tabulate<T>(device, rows, a.pitch, zip<Accumulator<T>>(function, a, b));
}

template <class A, class B>
ResultFor<A> combine_as(std::string_view operation, bool product, const A& a, const B& b) {
  if constexpr (require_same_kind<A, B>) {
    RowOperands operands(operation, a);
    const auto second = operands.read("the second operand is", matrix_of(b));
    const A rows = joined_rows(operation, a, "the second operand", b);
    require_same_channels(operation, operands.input.pitch, "the second operand", second.pitch);
    return replace_features(
        rows, combine_rows(a.device(), operands.rows, {product}, operands.input, second));
  }
}

}  // namespace detail

/// `x * factor`. So is its gradient.
template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> scale(const X& x, double factor) {
  const detail::RowOperands operands("scale", x);
  return detail::replace_features(
      x, detail::scale_rows(x.device(), operands.rows, operands.input, factor));
}

/// `a * b`, value by value. Sparse tensors must share their coordinates. The gradient of each is
/// the output's times the other.
template <FeatureRows A, FeatureRows B>
[[nodiscard]] detail::ResultFor<A> multiply(const A& a, const B& b) {
  return detail::combine_as("multiply", true, a, b);
}

/// `a - b`, on the same terms.
template <FeatureRows A, FeatureRows B>
[[nodiscard]] detail::ResultFor<A> subtract(const A& a, const B& b) {
  return detail::combine_as("subtract", false, a, b);
}

/// A copy of the channels `[begin, end)`.
template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> slice_channels(const X& x, int begin, int end) {
  const detail::RowOperands operands("slice_channels", x);
  detail::check_channel_range("slice_channels", begin, end, operands.input.pitch);
  return detail::replace_features(x, detail::copy_channels(operands, begin, end - begin));
}

/// The other channels get zeros.
template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> slice_channels_backward(
    const X& x, int begin, int end, const detail::OutputGradient<X>& gradient) {
  detail::RowOperands operands("slice_channels", x);
  const int width = operands.input.pitch;
  detail::check_channel_range("slice_channels", begin, end, width);
  const auto values =
      detail::read_gradient(operands, gradient, {operands.rows.capacity, end - begin});
  auto result = detail::OutputRows<X>::zeros(x.device(), operands.shape());
  if (result.size() == 0) return result;
  detail::copy_rows<typename X::value_type>(x.device(), operands.rows,
                                            {end - begin, std::gcd(std::gcd(begin, end), width)},
                                            values, {result.data() + begin, width});
  return result;
}

template <class X, class Sum>
[[nodiscard]] auto scale(const Tracked<X, Sum>& x, double factor) {
  return detail::derive_from(x, spvox::scale(x.value(), factor), [factor](const auto& gradient) {
    return spvox::scale(gradient, factor);
  });
}

template <class A, class B, class Sum>
[[nodiscard]] auto multiply(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b) {
  return detail::derive_from_both(
      "multiply", a, b, spvox::multiply(a.value(), b.value()),
      [x = detail::matrix_of(a.value()), y = detail::matrix_of(b.value())](const auto& gradient,
                                                                           bool first) {
        return first ? spvox::multiply(gradient, y) : spvox::multiply(gradient, x);
      });
}

template <class A, class B, class Sum>
[[nodiscard]] auto subtract(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b) {
  return detail::derive_from_both("subtract", a, b, spvox::subtract(a.value(), b.value()),
                                  [](const auto& gradient, bool first) {
                                    return first ? gradient : spvox::scale(gradient, -1);
                                  });
}

template <class X, class Sum>
[[nodiscard]] auto slice_channels(const Tracked<X, Sum>& x, int begin, int end) {
  return detail::derive_from(x, spvox::slice_channels(x.value(), begin, end),
                             [input = x.value(), begin, end](const auto& gradient) {
                               return slice_channels_backward(input, begin, end, gradient);
                             });
}

}  // namespace spvox
