// What the two norms share.
#pragma once

#include <string_view>
#include <type_traits>

#include "spvox/ops/gradient.hpp"

namespace spvox {

/// A norm ends with `* weight + bias`, each `[channels]`, and adds `eps` to the variance.
template <class Sum, DevicePolicy Device>
struct NormParameters {
  Tensor<const Sum, 1, Device> weight;
  Tensor<const Sum, 1, Device> bias;
  double eps = 1e-5;
};

namespace detail {

template <class X>
using ParametersFor = std::type_identity_t<
    NormParameters<Accumulator<typename X::value_type>, typename X::device_type>>;

inline void check_eps(std::string_view operation, double eps) {
  if (!(eps >= 0)) fail(operation, "eps must be at least 0, got ", eps);
}

/// `NormParameters` as kernels see them.
template <class Sum>
struct NormView {
  const Sum* weight;
  const Sum* bias;
  double eps;
};

template <class Sum, class Device>
NormView<Sum> read_norm(Operands<Device>& operands, const NormParameters<Sum, Device>& parameters,
                        std::int64_t count) {
  check_eps(operands.operation(), parameters.eps);
  const int channels = checked_channels(operands.operation(), "channels", count);
  return {operands.read_channels("the weights are", parameters.weight, channels),
          operands.read_channels("the bias is", parameters.bias, channels), parameters.eps};
}

}  // namespace detail
}  // namespace spvox
