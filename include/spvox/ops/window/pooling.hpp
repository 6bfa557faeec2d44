// Pooling over indice pairs, and its gradient. The input is as that of `convolve`.
#pragma once

#include <string_view>

#include "spvox/detail/ops/repeated_pooling.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {

namespace detail {

/// A sparse tensor, which may be tracked.
template <class X>
concept OnCoordinates = PlainOrTracked<X> && requires(const X& x) { x.coordinates(); };

template <class X, class Device>
void pool_as(std::string_view operation, const X& x, const Pairs<Device>& pairs,
             Reduction reduction, const OutputRows<X>& output) {
  if constexpr (require_same_device<Device, typename X::device_type>) {
    RowOperands operands(operation, x);
    const int channels = checked_channels(operation, "channels", operands.input.pitch);
    const PairedRows<Device> rows = read_pairs(operands, x, pairs, Taps::alike);
    const auto target = operands.write("the output is", output, {rows.output_rows(), channels});
    if (rows.has_repeats())
      return pool_repeats(x.device(), rows, operands.input, reduction, target.data);
    pool_rows(x.device(), rows, operands.input, reduction, target.data);
  }
}

template <class X, class Device>
void pool_backward_as(std::string_view operation, const X& x, const Pairs<Device>& pairs,
                      Reduction reduction, const OutputGradient<X>& gradient,
                      const OutputRows<X>& input_gradient) {
  if constexpr (require_same_device<Device, typename X::device_type>) {
    RowOperands operands(operation, x);
    const int channels = checked_channels(operation, "channels", operands.input.pitch);
    const PairedRows<Device> rows = read_pairs(operands, x, pairs, Taps::alike);
    const auto values = read_gradient(operands, gradient, {rows.output_rows(), channels});
    const auto target = operands.write("the input's gradient is", input_gradient, operands.shape());
    const PairTable<Device>* back = rows.members ? nullptr : read_reversed(operands, pairs);
    if (rows.has_repeats())
      return pool_repeats_gradient(x.device(), rows, back, operands.input, values, reduction,
                                   target);
    pool_gradient(x.device(), rows, back, operands.input, values, reduction, target);
  }
}

}  // namespace detail

/// For each output of `pairs`, the `reduction` of its inputs, or zeros if it has none.
template <FeatureRows X, int Dim, class Device>
[[nodiscard]] detail::ResultFor<X> pool(const X& x, const IndicePairs<Dim, Device>& pairs,
                                        Reduction reduction) {
  if constexpr (detail::require_same_device<Device, typename X::device_type>) {
    const detail::OutputRows<X> output(x.device(),
                                       {pairs.output().capacity(), detail::matrix_of(x).extent(1)});
    detail::pool_as("pool", x, detail::untyped(pairs), reduction, output);
    return detail::on_output(x, detail::untyped(pairs), output);
  }
}

/// Writes that result to `output`, `[pairs.output().capacity(), channels]`.
template <FeatureRows X, int Dim, class Device>
void pool_into(const X& x, const IndicePairs<Dim, Device>& pairs, Reduction reduction,
               const detail::OutputRows<X>& output) {
  detail::pool_as("pool_into", x, detail::untyped(pairs), reduction, output);
}

/// The input's gradient. That of a maximum goes to the first tap that holds it.
template <FeatureRows X, int Dim, class Device>
[[nodiscard]] detail::OutputRows<X> pool_backward(const X& x, const IndicePairs<Dim, Device>& pairs,
                                                  Reduction reduction,
                                                  const detail::OutputGradient<X>& gradient) {
  auto result = detail::allocate_like(x);
  detail::pool_backward_as("pool_backward", x, detail::untyped(pairs), reduction, gradient, result);
  return result;
}

template <FeatureRows X, int Dim, class Device>
void pool_backward_into(const X& x, const IndicePairs<Dim, Device>& pairs, Reduction reduction,
                        const detail::OutputGradient<X>& gradient,
                        const detail::OutputRows<X>& input_gradient) {
  detail::pool_backward_as("pool_backward_into", x, detail::untyped(pairs), reduction, gradient,
                           input_gradient);
}

template <class X, class Sum, int Dim, class Device>
[[nodiscard]] auto pool(const Tracked<X, Sum>& x, const IndicePairs<Dim, Device>& pairs,
                        Reduction reduction) {
  return detail::derive_from(x, spvox::pool(x.value(), pairs, reduction),
                             [input = x.value(), pairs, reduction](const auto& gradient) {
                               return pool_backward(input, pairs, reduction, gradient);
                             });
}

}  // namespace spvox
