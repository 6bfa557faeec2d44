// The steps that follow a sum without a pass over memory of their own.
#pragma once

#include <optional>

#include "spvox/detail/kernel/epilogue.hpp"
#include "spvox/ops/rows/activation.hpp"
#include "spvox/ops/rows/combine.hpp"

namespace spvox {

/// A batch norm as `x * scale + shift` on each channel; see `fold_batch_norm`.
template <class Sum, DevicePolicy Device>
struct FoldedNorm {
  Tensor<const Sum, 1, Device> scale;
  Tensor<const Sum, 1, Device> shift;
};

/// What `convolve` and `linear` apply to their sums, in this order, before they store an `Output`.
/// Narrow features are rounded once, at the end.
template <class Output>
struct FusedSteps {
  using Sum = Accumulator<typename Output::value_type>;

  /// `[out_channels]`.
  std::optional<Tensor<const Sum, 1, typename Output::device_type>> bias{};
  std::optional<FoldedNorm<Sum, typename Output::device_type>> norm{};
  /// With the output's rows and channels. A function that ends in `_into` may write over it.
  std::optional<typename detail::ReadOnly<Output>::type> residual{};
  /// `ReLU{}` or a `LeakyReLU`.
  detail::FusedActivation activation{};
};

namespace detail {

/// The operands of some `FusedSteps`, whatever the kind of their output. Absent ones are null.
template <class T, class Device>
struct StepOperands {
  const Tensor<const Accumulator<T>, 1, Device>* bias;
  const FoldedNorm<Accumulator<T>, Device>* norm;
  std::optional<Tensor<const T, 2, Device>> residual;
  FusedActivation activation;

  template <class Output>
  StepOperands(const FusedSteps<Output>& steps)
      : bias(steps.bias ? &*steps.bias : nullptr),
        norm(steps.norm ? &*steps.norm : nullptr),
        activation(steps.activation) {
    if (steps.residual) residual.emplace(matrix_of(*steps.residual));
  }
};

/// Checks and gathers the operands of `steps`, all but the residual's rows.
template <class T, class Device>
Epilogue<T> read_steps(Operands<Device>& operands, int channels,
                       const StepOperands<T, Device>& steps) {
  Epilogue<T> epilogue{
      .channels = channels,
      .activation = steps.activation.kind,
      .negative_slope = static_cast<Accumulator<T>>(steps.activation.negative_slope)};
  if (steps.bias) epilogue.bias = operands.read_channels("the bias is", *steps.bias, channels);
  if (steps.norm) {
    epilogue.scale = operands.read_channels("the batch norm is", steps.norm->scale, channels);
    epilogue.shift = operands.read_channels("the batch norm is", steps.norm->shift, channels);
  }
  if (steps.residual) {
    const Matrix<const T> residual =
        operands.read("the residual is", *steps.residual, InPlace::yes);
    require_same_channels(operands.operation(), channels, "the residual", residual.pitch);
    epilogue.residual = residual.data;
  }
  return epilogue;
}

/// `output` as a result that depends on the residual too, whose rows this checks.
template <class Output>
Output joined_residual(std::string_view operation, const Output& output,
                       const FusedSteps<Output>& steps) {
  return steps.residual ? joined_rows(operation, output, "the residual", *steps.residual) : output;
}

template <class T, class Device>
void run_epilogue(const RowOperands<T, Device>& operands, const Epilogue<T>& epilogue) {
  static_assert(require_feature_type<T>);
  for_each_run<T>(operands.device(), operands.rows, epilogue.channels,
                  Transfer{operands.input, epilogue});
}

/// The steps on `x` itself, with no convolution before them. `output` may be `x`.
template <class X>
ResultFor<X> apply_steps(std::string_view operation, const X& x,
                         const FusedSteps<ResultFor<X>>& steps, const OutputRows<X>& output) {
  RowOperands operands(operation, x, InPlace::yes);
  auto epilogue = read_steps<typename X::value_type, typename X::device_type>(
      operands, operands.input.pitch, steps);
  epilogue.output = operands.write("the output is", output, operands.shape()).data;
  auto result = joined_residual(operation, replace_features(x, output), steps);
  run_epilogue(operands, epilogue);
  return result;
}

}  // namespace detail
}  // namespace spvox
