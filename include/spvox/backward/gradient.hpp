// What the backward functions share.
//
// Each takes what its forward operation took, and then the gradient of that operation's output. It
// returns new tensors, keeps no state and does not wait, unless it says so. The gradient of a
// sparse tensor is a dense tensor with the shape of its `features()`. Any operand may be a
// `Tensor::borrow` of a framework's memory.
#pragma once

#include <optional>
#include <type_traits>

#include "spvox/ops/feature_rows.hpp"

namespace spvox {

/// Those of a layer with parameters, which have the parameters' shapes and precision.
template <class T, int Rank, DevicePolicy Device>
struct LayerGradients {
  /// Absent if it was not wanted.
  std::optional<Tensor<T, 2, Device>> input;
  Tensor<Accumulator<T>, Rank, Device> weight;
  /// Absent if the layer has no bias.
  std::optional<Tensor<Accumulator<T>, 1, Device>> bias;
};

struct BackwardOptions {
  /// Whether to compute the input's gradient, which a network's first layer seldom needs.
  bool input = true;
};

namespace detail {

/// As a parameter it is not deduced, so a tensor of another device gets our sentence.
template <class X>
using OutputGradient = Tensor<const typename X::value_type, 2, typename X::device_type>;

template <class X>
using InputGradient = Tensor<typename X::value_type, 2, typename X::device_type>;

template <class T, int Rank, class Device>
void require_gradient_shape(const Operands<Device>& operands,
                            const Tensor<T, Rank, Device>& gradient,
                            const std::type_identity_t<Shape<Rank>>& shape) {
  if (gradient.shape() == shape) return;
  fail(operands.operation(), "the gradient must have the shape of the output, ", shape, ", got ",
       gradient.shape());
}

template <class T, int Rank, class Device>
Matrix<const T> read_gradient(Operands<Device>& operands, const Tensor<T, Rank, Device>& gradient,
                              const std::type_identity_t<Shape<Rank>>& shape) {
  const Matrix<const T> values = operands.read("the gradient is", gradient);
  require_gradient_shape(operands, gradient, shape);
  return values;
}

}  // namespace detail
}  // namespace spvox
