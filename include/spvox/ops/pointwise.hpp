// Operations on each value by itself.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/core/epilogue.hpp"
#include "spvox/ops/feature_rows.hpp"

namespace spvox::detail {

/// An epilogue that follows no convolution. The caller has filled in its steps.
template <class T, class Device>
Tensor<T, 2, Device> apply_epilogue(const RowOperands<T, Device>& operands, Epilogue<T> epilogue) {
  static_assert(require_feature_type<T>);
  Tensor<T, 2, Device> result(operands.device(), {operands.rows.capacity, operands.input.pitch});
  epilogue.channels = operands.input.pitch;
  epilogue.output = result.data();
  for_each_run<T>(operands.device(), operands.rows, epilogue.channels,
                  Transfer{operands.input, epilogue});
  return result;
}

/// `Function` of each value, in the accumulator's precision.
template <class Function, class X>
Like<X> map_values(std::string_view operation, const X& x) {
  using T = typename X::value_type;
  static_assert(require_feature_type<T>);
  const RowOperands operands(operation, x);
  return like(x, tabulate<T>(x.device(), operands.rows, operands.input.pitch,
                             zip<Accumulator<T>>(Function{}, operands.input)));
}

}  // namespace spvox::detail
