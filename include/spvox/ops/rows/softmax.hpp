// Softmax and argmax over the channels of each row.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/detail/kernel/smooth_functions.hpp"
#include "spvox/detail/kernel/team_row.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

template <class Sum>
struct ShareBelow {
  Sum largest;
  Sum factor = 1;

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return decay(largest - x) * factor; }
};

/// With a `gradient`, `input` is the softmax itself, and this writes the gradient of its input.
template <class T>
struct SoftmaxRow {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<const T> gradient;
  Matrix<T> output;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    if (gradient.data) {
      const Constant<Sum> along{row.reduce(Plus{}, 0, zip<Sum>(Times{}, input, gradient))};
      return row.copy(zip<Sum>(Times{}, input, zip<Sum>(Minus{}, gradient, along)), output);
    }
    ShareBelow<Sum> share{row.reduce(Larger{}, -static_cast<Sum>(INFINITY), input)};
    share.factor = 1 / row.reduce(Plus{}, 0, zip<Sum>(share, input));
    row.copy(zip<Sum>(share, input), output);
  }
};

template <class T, class Device>
Tensor<T, 2, Device> softmax_rows(const RowOperands<T, Device>& operands,
                                  Matrix<const T> gradient) {
  const int channels = checked_channels("softmax", "channels", operands.input.pitch);
  Tensor<T, 2, Device> result(operands.device(), operands.shape());
  for_each_row<T>(operands.device(), operands.rows, channels,
                  SoftmaxRow<T>{operands.input, gradient, {result.data(), channels}});
  return result;
}

template <class T>
struct FindLargest {
  Matrix<const T> input;
  Rows rows;
  std::int32_t* channels;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row >= rows.count()) return;
    const T* values = input.data + row * input.pitch;
    auto largest = convert<Accumulator<T>>(values[0]);
    int best = 0;
    for (int channel = 1; channel < input.pitch && !is_nan(largest); ++channel) {
      const auto value = convert<Accumulator<T>>(values[channel]);
      best = value <= largest ? best : channel;
      largest = maximum(largest, value);
    }
    channels[row] = best;
  }
};

}  // namespace detail

template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> softmax(const X& x) {
  return detail::replace_features(x, detail::softmax_rows(detail::RowOperands("softmax", x), {}));
}

/// It takes the softmax's output `y`, not its input.
template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> softmax_backward(const X& y,
                                                     const detail::OutputGradient<X>& gradient) {
  detail::RowOperands operands("softmax", y);
  return detail::softmax_rows(operands,
                              detail::read_gradient(operands, gradient, operands.shape()));
}

template <class X, class Sum>
[[nodiscard]] auto softmax(const Tracked<X, Sum>& x) {
  const auto y = spvox::softmax(x.value());
  return detail::derive_from(x, y,
                             [y](const auto& gradient) { return softmax_backward(y, gradient); });
}

/// For each row of the features, the first channel that holds its largest value, or a NaN.
template <FeatureRows X>
[[nodiscard]] Tensor<std::int32_t, 1, typename X::device_type> argmax(const X& x) {
  const detail::RowOperands operands("argmax", x);
  detail::checked_channels("argmax", "channels", operands.input.pitch);
  Tensor<std::int32_t, 1, typename X::device_type> channels(x.device(), {operands.rows.capacity});
  detail::run_each(
      x.device(), channels.size(),
      detail::FindLargest<typename X::value_type>{operands.input, operands.rows, channels.data()});
  return channels;
}

}  // namespace spvox
