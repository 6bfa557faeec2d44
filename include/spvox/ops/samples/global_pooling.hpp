// Pooling over each sample of a batch, and its gradient.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/ops/window/pooling.hpp"

namespace spvox {
namespace detail {

/// Keys have the batch index highest, so a sample's rows are neighbours in key order.
template <class Device>
OwnedSegments segments_of_samples(std::string_view operation, const CellSet<Device>& cells) {
  const int samples = checked_rows(operation, cells.grid.batch_size, "samples");
  return cells.grid.with_key_type([&]<class Key>(Key) {
    return segments_of_keys(cells.device(), cells.template keys_as<Key>(), cells.order,
                            cells.rows.view(), samples,
                            static_cast<Key>(cells.grid.shape.volume()));
  });
}

/// `x` has a row for each of `cells`.
template <class X, class Device>
void global_pool_as(std::string_view operation, const X& x, const Cells<Device>& cells,
                    Reduction reduction, const OutputRows<X>& output) {
  RowOperands operands(operation, x);
  const auto target =
      operands.write("the output is", output, {cells->grid.batch_size, operands.input.pitch});
  pool_samples(x.device(), segments_of_samples(operation, *cells), operands.input, reduction,
               target);
}

template <class X, class Device>
void global_pool_backward_as(std::string_view operation, const X& x, const Cells<Device>& cells,
                             Reduction reduction, const OutputGradient<X>& gradient,
                             const OutputRows<X>& input_gradient) {
  RowOperands operands(operation, x);
  const auto values =
      read_gradient(operands, gradient, {cells->grid.batch_size, operands.input.pitch});
  const auto target = operands.write("the input's gradient is", input_gradient, operands.shape());
  unpool_samples<typename X::value_type>(x.device(), segments_of_samples(operation, *cells),
                                         operands.input, {cells.index_matrix(), values}, reduction,
                                         target);
}

/// The same where `targets` has each row's sample, or a number outside the `output` for none.
template <class X>
void pool_by_index(std::string_view operation, const X& x, const std::int32_t* targets,
                   Reduction reduction, const OutputRows<X>& output) {
  RowOperands operands(operation, x);
  const int count = checked_rows(operation, output.extent(0), "results");
  const auto target = operands.write("the output is", output, {count, operands.input.pitch});
  if (count == 0) return;
  pool_samples(x.device(), segments_of_indices(x.device(), targets, operands.rows.capacity, count),
               operands.input, reduction, target);
}

}  // namespace detail

/// `[batch_size, channels]`: the `reduction` of each sample's rows, or zeros if it has none.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> global_pool(const SparseTensor<T, Dim, Device>& x,
                                               Reduction reduction) {
  detail::checked_rows("global_pool", x.batch_size(), "samples");
  Tensor<T, 2, Device> output(x.device(), {x.batch_size(), x.channels()});
  detail::global_pool_as("global_pool", x, detail::untyped(x.coordinates()), reduction, output);
  return output;
}

template <class T, int Dim, class Device>
void global_pool_into(const SparseTensor<T, Dim, Device>& x, Reduction reduction,
                      const detail::OutputRows<SparseTensor<T, Dim, Device>>& output) {
  detail::global_pool_as("global_pool_into", x, detail::untyped(x.coordinates()), reduction,
                         output);
}

/// The input's gradient. That of a maximum goes to the first of the sample's rows that holds it.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> global_pool_backward(
    const SparseTensor<T, Dim, Device>& x, Reduction reduction,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  auto result = detail::allocate_like(x);
  detail::global_pool_backward_as("global_pool_backward", x, detail::untyped(x.coordinates()),
                                  reduction, gradient, result);
  return result;
}

template <class T, int Dim, class Device>
void global_pool_backward_into(
    const SparseTensor<T, Dim, Device>& x, Reduction reduction,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    const detail::OutputRows<SparseTensor<T, Dim, Device>>& input_gradient) {
  detail::global_pool_backward_as("global_pool_backward_into", x, detail::untyped(x.coordinates()),
                                  reduction, gradient, input_gradient);
}

template <class X, class Sum>
[[nodiscard]] auto global_pool(const Tracked<X, Sum>& x, Reduction reduction) {
  return detail::derive_from(x, spvox::global_pool(x.value(), reduction),
                             [input = x.value(), reduction](const auto& gradient) {
                               return global_pool_backward(input, reduction, gradient);
                             });
}

}  // namespace spvox
