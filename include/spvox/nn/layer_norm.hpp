// The layer norm layer.
#pragma once

#include <string_view>

#include "spvox/nn/parameter.hpp"
#include "spvox/ops/layer_norm.hpp"

namespace spvox {

struct LayerNormOptions {
  int channels = 0;
  double eps = 1e-5;
  /// Without it, the weight stays 1 and the bias 0, and checkpoints hold neither.
  bool affine = true;
};

/// Holds the parameters of `layer_norm`, as PyTorch's `LayerNorm`.
template <class T, DevicePolicy Device>
class LayerNorm : public detail::Stateful {
  static_assert(detail::require_feature_type<T>);
  using Sum = Accumulator<T>;

 public:
  using Options = LayerNormOptions;
  /// `[channels]`.
  using Vector = Tensor<const Sum, 1, Device>;

  LayerNorm(const Device& device, const Options& options)
      : options_(options),
        weight_(detail::ones<Sum>(device, detail::checked_norm("LayerNorm", options))),
        bias_(Vector::zeros(device, weight_.shape())) {}

  /// A layer of another device does not compile.
  template <class Other>
  LayerNorm(const LayerNorm<T, Other>& other)
      : LayerNorm(detail::if_same_device<Device, Other, LayerNorm>(other)) {}

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Vector& weight() const { return weight_; }
  [[nodiscard]] const Vector& bias() const { return bias_; }

  // Each copies its argument.
  void set_weight(const Vector& weight) { replace("weight", weight_, weight); }
  void set_bias(const Vector& bias) { replace("bias", bias_, bias); }

  template <DevicePolicy Target>
  [[nodiscard]] LayerNorm<T, Target> to(const Target& target) const {
    return detail::with_tensors_of(LayerNorm<T, Target>(target, options_), *this);
  }

  template <FeatureRows X>
  [[nodiscard]] detail::ResultFor<X> operator()(const X& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      detail::require_unmoved("LayerNorm", weight_.size() > 0);
      detail::require_channels("LayerNorm", x, options_.channels, "channels");
      const auto output = detail::allocate_like(x);
      detail::layer_norm_as("LayerNorm", x, {weight_, bias_, options_.eps}, output);
      return detail::replace_features(x, output);
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    auto y = detail::record_weighted(*this, x);
    if (options_.affine) detail::trace_of(x).recording->require_member(*this);
    return y;
  }

 private:
  friend detail::Stateful;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    if (!options_.affine) return;
    visit({"weight"}, weight_);
    visit({"bias"}, bias_);
  }

  void replace(std::string_view name, Vector& member, const Vector& value) const {
    if (!options_.affine) {
      detail::fail("LayerNorm", "the layer has no parameters; build it with .affine = true");
    }
    member = detail::replacement("LayerNorm", name, member, value);
  }

  Options options_;
  Vector weight_;
  Vector bias_;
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
