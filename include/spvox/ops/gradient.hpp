// What the backward functions share.
//
// Each takes what its forward operation took, and then the gradient of that operation's output. It
// keeps no state and does not wait, unless it says so. The gradient of a
// sparse tensor is a dense tensor with the shape of its `features()`. Any operand may be a
// `Tensor::borrow` of a framework's memory.
#pragma once

#include <optional>
#include <type_traits>

#include "spvox/ops/feature_rows.hpp"

namespace spvox {

/// The gradients of an operator with parameters. Theirs have the parameters' shapes and precision.
/// One that was not wanted is absent, and so is that of a bias which a layer lacks.
template <class T, int Rank, DevicePolicy Device>
struct LayerGradients {
  std::optional<Tensor<T, 2, Device>> input{};
  std::optional<Tensor<Accumulator<T>, Rank, Device>> weight{};
  std::optional<Tensor<Accumulator<T>, 1, Device>> bias{};
};

struct BackwardOptions {
  /// Whether to compute the input's gradient, which a network's first layer seldom needs.
  bool input = true;
  /// Frozen parameters need none either.
  bool weight = true;
  bool bias = true;
};

/// Where a function that ends in `_backward_into` writes. It overwrites those that are present, and
/// computes no others.
template <class T, int Rank, DevicePolicy Device>
using GradientBuffers = LayerGradients<T, Rank, Device>;

namespace detail {

/// As a parameter it is not deduced, so a tensor of another device gets our sentence.
template <class X>
using OutputGradient = Tensor<const typename X::value_type, 2, typename X::device_type>;

template <class X, int Rank>
using GradientsFor = LayerGradients<typename X::value_type, Rank, typename X::device_type>;

template <class X, int Rank>
using BuffersFor =
    std::type_identity_t<GradientBuffers<typename X::value_type, Rank, typename X::device_type>>;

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

/// `GradientBuffers` as kernels see them: null where nothing is to be written.
template <class T>
struct GradientTargets {
  Matrix<T> input;
  Accumulator<T>* weight = nullptr;
  Accumulator<T>* bias = nullptr;
};

/// The bias has a value for each row of the weight.
template <class T, int Rank, class Device>
GradientTargets<T> write_gradients(RowOperands<T, Device>& operands,
                                   const GradientBuffers<T, Rank, Device>& buffers,
                                   const std::type_identity_t<Shape<Rank>>& weight) {
  GradientTargets<T> targets;
  if (buffers.input)
    targets.input = operands.write("the input's gradient is", *buffers.input, operands.shape());
  if (buffers.weight)
    targets.weight = operands.write("the weight's gradient is", *buffers.weight, weight).data;
  if (buffers.bias)
    targets.bias = operands.write("the bias's gradient is", *buffers.bias, {weight[0]}).data;
  return targets;
}

/// Allocates the gradients that are wanted, and has `fill(buffers)` write them.
template <int Rank, class X, class Fill>
GradientsFor<X, Rank> new_gradients(const X& x, const Shape<Rank>& weight, BackwardOptions wanted,
                                    const Fill& fill) {
  BuffersFor<X, Rank> buffers;
  if (wanted.input) buffers.input = allocate_like(x);
  if (wanted.weight) buffers.weight.emplace(x.device(), weight);
  if (wanted.bias) buffers.bias.emplace(x.device(), Shape<1>{weight[0]});
  fill(buffers);
  return buffers;
}

}  // namespace detail
}  // namespace spvox
