// The steps that can follow a convolution without a pass over memory of their own.
#pragma once

#include <optional>

#include "spvox/nn/activation.hpp"
#include "spvox/nn/batch_norm.hpp"
#include "spvox/ops/combine.hpp"

namespace spvox {

/// Steps that a convolution or a `Linear` applies to its sums before it stores its `Output`, in
/// this order. In inference they cost no pass over memory, and narrow features are rounded once.
template <class Output>
struct Fused {
  std::optional<BatchNorm1d<typename Output::value_type, typename Output::device_type>> norm{};
  /// On the output's own coordinates, with the output's channels.
  std::optional<typename detail::ReadOnly<Output>::type> residual{};
  /// `ReLU{}` or a `LeakyReLU`. The other activations are layers of their own.
  detail::FusedActivation activation{};
};

namespace detail {

/// The layers whose call takes a `Fused`.
struct Fusing : Stateful {};

/// Checks and gathers the operands of `fused`, all but the residual's rows.
template <class Device, class Output>
Epilogue<typename Output::value_type> fused_epilogue(Operands<Device>& operands, int channels,
                                                     const Fused<Output>& fused) {
  using T = typename Output::value_type;
  Epilogue<T> epilogue{
      .channels = channels,
      .activation = fused.activation.kind,
      .negative_slope = static_cast<Accumulator<T>>(fused.activation.negative_slope)};
  if (fused.norm) Access::state(*fused.norm).attach(channels, operands, epilogue);
  if (fused.residual) {
    const Matrix<const T> residual = operands.read("the residual is", matrix_of(*fused.residual));
    require_same_channels(operands.operation(), channels, "the residual", residual.pitch);
    epilogue.residual = residual.data;
  }
  return epilogue;
}

}  // namespace detail
}  // namespace spvox
