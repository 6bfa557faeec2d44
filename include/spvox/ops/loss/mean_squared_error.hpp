// The mean squared error, and its gradient.
#pragma once

#include <cstdint>

#include "spvox/ops/loss/loss.hpp"
#include "spvox/ops/rows/combine.hpp"

namespace spvox {
namespace detail {

/// A reader: twice the scale over the number of values.
template <class Sum>
struct SquareSlope {
  Rows rows;
  double scale;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t /*row*/,
                                                                 int /*channel*/) const {
    return repeated<Sum, N>(2 * static_cast<Sum>(scale) / static_cast<Sum>(rows.count()));
  }
};

template <class T, class Device, class X, class Y>
Matrix<const T> read_target(RowOperands<T, Device>& operands, const X& x, const Y& target) {
  const Matrix<const T> values = operands.read("the target is", matrix_of(target));
  joined_rows(operands.operation(), x, "the target", target);
  require_same_channels(operands.operation(), operands.input.pitch, "the target", values.pitch);
  return values;
}

template <class T, class Device>
Tensor<Accumulator<T>, 1, Device> mean_square(const RowOperands<T, Device>& operands,
                                              Matrix<const T> target) {
  using Sum = Accumulator<T>;
  return sum_all<Sum>(operands.device(), operands.rows, target.pitch,
                      zip<Sum>(SquaredDistance{}, operands.input, target), true);
}

template <class T, class Device>
Tensor<T, 2, Device> mean_square_slopes(const RowOperands<T, Device>& operands,
                                        Matrix<const T> target, double scale) {
  using Sum = Accumulator<T>;
  return tabulate<T>(operands.device(), operands.rows, target.pitch,
                     zip<Sum>(Times{}, zip<Sum>(Minus{}, operands.input, target),
                              SquareSlope<Sum>{operands.rows, scale / greater(target.pitch, 1)}));
}

}  // namespace detail

/// The mean over all rows and channels. A sparse target must share the coordinates of `x`.
template <FeatureRows X, FeatureRows Y>
[[nodiscard]] detail::LossValue<X> mean_squared_error(const X& x, const Y& target) {
  if constexpr (detail::require_same_kind<X, Y>) {
    detail::RowOperands operands("mean_squared_error", x);
    return detail::mean_square(operands, detail::read_target(operands, x, target));
  }
}

template <FeatureRows X, FeatureRows Y>
[[nodiscard]] detail::OutputRows<X> mean_squared_error_backward(const X& x, const Y& target,
                                                                double scale = 1) {
  if constexpr (detail::require_same_kind<X, Y>) {
    detail::RowOperands operands("mean_squared_error", x);
    return detail::mean_square_slopes(operands, detail::read_target(operands, x, target), scale);
  }
}

/// The target is a plain tensor, such as a teacher's `value()`.
template <FeatureRows X, class Sum, FeatureRows Y>
[[nodiscard]] Loss<Sum, typename X::device_type> mean_squared_error(const Tracked<X, Sum>& x,
                                                                    const Y& target) {
  return detail::Access::make<Loss<Sum, typename X::device_type>>(
      x, spvox::mean_squared_error(x.value(), target), [input = x.value(), target](double weight) {
        return mean_squared_error_backward(input, target, weight);
      });
}

}  // namespace spvox
