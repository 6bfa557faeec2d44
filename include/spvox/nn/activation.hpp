// Activations, as layers and as steps of a convolution's epilogue.
#pragma once

#include "spvox/core/epilogue.hpp"
#include "spvox/core/sparse_tensor.hpp"
#include "spvox/ops/pointwise.hpp"

namespace spvox {

/// `max(x, 0)`. NaN stays NaN.
struct ReLU {
  template <class T, int Dim, class Device>
  [[nodiscard]] SparseTensor<T, Dim, Device> operator()(
      const SparseTensor<T, Dim, Device>& x) const {
    const detail::Operands<Device> operands("ReLU", x);
    return detail::apply_epilogue(x, {.activation = detail::Activation::relu});
  }
};

namespace detail {

/// No activation, or any activation layer.
struct FusedActivation {
  Activation kind = Activation::none;

  FusedActivation() = default;
  FusedActivation(ReLU) : kind(Activation::relu) {}
};

}  // namespace detail
}  // namespace spvox
