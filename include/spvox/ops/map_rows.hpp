// Runs your own function over rows. Mark its members `SPVOX_HOST_DEVICE`; for `Cuda`, compile the
// file with nvcc and include spvox.cuh. It is copied to the device, so it holds values and
// `Tensor::view()`s. Calls come in any order and at once. Neither function waits.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/user_code.hpp"
#include "spvox/ops/rows/activation.hpp"

namespace spvox {

/// The channels of one row.
template <class T>
struct Row {
  T* data;
  int channels;

  SPVOX_HOST_DEVICE T& operator[](int channel) const { return data[channel]; }
};

namespace detail {

template <class T>
SPVOX_HOST_DEVICE Row<T> row_of(Matrix<T> matrix, std::int64_t row) {
  return {matrix.data + row * matrix.pitch, matrix.pitch};
}

template <class T, class Function, bool Backward>
struct MapRow {
  Function function;
  Rows rows;
  Matrix<const T> input;
  Matrix<const T> gradient;
  Matrix<T> output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row >= rows.count()) return;
    if constexpr (Backward) {
      function.backward(row, row_of(input, row), row_of(gradient, row), row_of(output, row));
    } else {
      function(row, row_of(input, row), row_of(output, row));
    }
  }
};

template <class T, class Function, bool Backward>
inline constexpr bool runs_user_code<MapRow<T, Function, Backward>> = true;

}  // namespace detail

/// `function(value)` of each value, in `Accumulator<T>`, and as fast as an activation. On a tape,
/// `function(value, gradient)` must give the value's gradient from the result's.
template <FeatureRows X, class Function>
[[nodiscard]] detail::ResultFor<X> map_elements(const X& x, const Function& function) {
  return detail::replace_features(x, detail::map_values(detail::RowOperands("map_elements", x),
                                                        detail::UserFunction<Function>{function}));
}

template <FeatureRows X, class Function>
[[nodiscard]] detail::OutputRows<X> map_elements_backward(
    const X& x, const Function& function, const detail::OutputGradient<X>& gradient) {
  detail::RowOperands operands("map_elements", x);
  return detail::map_gradients(operands,
                               detail::read_gradient(operands, gradient, operands.shape()),
                               detail::UserFunction<Function>{function});
}

/// Calls `function(row, input, output)` for each row in use, with its number and two `Row`s. It
/// must write all `channels` of the output. On a tape, `function.backward(row, input, gradient,
/// input_gradient)` must write all of the last.
template <FeatureRows X, class Function>
[[nodiscard]] detail::ResultFor<X> map_rows(const X& x, int channels, const Function& function) {
  const detail::RowOperands operands("map_rows", x);
  const detail::OutputRows<X> output(
      x.device(),
      {operands.rows.capacity, detail::checked_channels("map_rows", "channels", channels)});
  for_each(x.device(), output.extent(0),
           detail::MapRow<typename X::value_type, Function, false>{
               function, operands.rows, operands.input, {}, {output.data(), channels}});
  return detail::replace_features(x, output);
}

template <FeatureRows X, class Function>
[[nodiscard]] detail::OutputRows<X> map_rows_backward(const X& x, const Function& function,
                                                      const detail::OutputGradient<X>& gradient) {
  detail::RowOperands operands("map_rows", x);
  const auto values =
      detail::read_gradient(operands, gradient, {operands.rows.capacity, gradient.extent(1)});
  auto result = detail::allocate_like(x);
  for_each(
      x.device(), result.extent(0),
      detail::MapRow<typename X::value_type, Function, true>{
          function, operands.rows, operands.input, values, {result.data(), operands.input.pitch}});
  return result;
}

template <class X, class Sum, class Function>
[[nodiscard]] auto map_elements(const Tracked<X, Sum>& x, const Function& function) {
  return detail::derive_from(x, spvox::map_elements(x.value(), function),
                             [input = x.value(), function](const auto& gradient) {
                               return map_elements_backward(input, function, gradient);
                             });
}

template <class X, class Sum, class Function>
[[nodiscard]] auto map_rows(const Tracked<X, Sum>& x, int channels, const Function& function) {
  return detail::derive_from(x, spvox::map_rows(x.value(), channels, function),
                             [input = x.value(), function](const auto& gradient) {
                               return map_rows_backward(input, function, gradient);
                             });
}

}  // namespace spvox
