// The layer norm layer.
#pragma once

#include "spvox/nn/affine_layer.hpp"
#include "spvox/ops/rows/layer_norm.hpp"

namespace spvox {

struct LayerNormOptions {
  int channels = 0;
  double eps = 1e-5;
  /// Without it, the weight stays 1 and the bias 0, and checkpoints hold neither.
  bool affine = true;
};

/// Holds the parameters of `layer_norm`, as PyTorch's `LayerNorm`.
template <class T, DevicePolicy Device>
class LayerNorm : public detail::AffineLayer<LayerNormOptions, T, Device> {
 public:
  LayerNorm(const Device& device, const LayerNormOptions& options)
      : detail::AffineLayer<LayerNormOptions, T, Device>("LayerNorm", detail::Role::parameter,
                                                         device, options) {}

  /// A layer of another device does not compile.
  template <class Other>
  LayerNorm(const LayerNorm<T, Other>& other)
      : LayerNorm(detail::if_same_device<Device, Other, LayerNorm>(other)) {}

  template <DevicePolicy Target>
  [[nodiscard]] LayerNorm<T, Target> to(const Target& target) const {
    return detail::with_tensors_of(LayerNorm<T, Target>(target, this->options()), *this);
  }

  template <FeatureRows X>
  [[nodiscard]] detail::ResultFor<X> operator()(const X& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      const auto parameters = this->parameters_for(x);
      const auto output = detail::allocate_like(x);
      detail::layer_norm_as("LayerNorm", x, parameters, output);
      return detail::replace_features(x, output);
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return this->record(*this, x);
  }
};

template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(const LayerNorm<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    detail::require_channels("LayerNorm", x, layer.options().channels, "channels");
    return detail::new_gradients<1>(x, layer.weight().shape(), wanted, [&](const auto& buffers) {
      detail::layer_norm_backward_as(
          "LayerNorm", x, {layer.weight(), layer.bias(), layer.options().eps}, gradient, buffers);
    });
  }
}

}  // namespace spvox
