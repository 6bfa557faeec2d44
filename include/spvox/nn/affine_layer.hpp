// What the norms without running statistics share: a weight and a bias for each channel.
#pragma once

#include <string_view>

#include "spvox/nn/layer_parts.hpp"

namespace spvox::detail {

template <class OwnOptions, class T, class Device>
class AffineLayer : public Stateful {
  static_assert(require_feature_type<T>);
  using Sum = Accumulator<T>;

 public:
  using Options = OwnOptions;
  /// `[channels]`.
  using Vector = Tensor<const Sum, 1, Device>;

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Vector& weight() const { return weight_; }
  [[nodiscard]] const Vector& bias() const { return bias_; }

  // Each copies its argument.
  void set_weight(const Vector& weight) { replace("weight", weight_, weight); }
  void set_bias(const Vector& bias) { replace("bias", bias_, bias); }

 protected:
  AffineLayer(std::string_view name, Role role, const Device& device, const Options& options)
      : name_(name),
        role_(role),
        options_(options),
        weight_(ones<Sum>(device, checked_norm(name, options))),
        bias_(Vector::zeros(device, weight_.shape())) {}

  /// For an input that this checks.
  template <class X>
  [[nodiscard]] NormParameters<Sum, Device> parameters_for(const X& x) const {
    require_unmoved(name_, weight_.size() > 0);
    require_channels(name_, x, options_.channels, "channels");
    return {weight_, bias_, options_.eps};
  }

  template <class Layer, class X, class S>
  [[nodiscard]] static auto record(const Layer& layer, const Tracked<X, S>& x) {
    auto y = record_weighted(layer, x);
    if (layer.options().affine) trace_of(x).recording->require_member(layer);
    return y;
  }

 private:
  friend Stateful;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    if (!options_.affine) return;
    visit({"weight", role_}, weight_);
    visit({"bias", role_}, bias_);
  }

  void replace(std::string_view name, Vector& member, const Vector& value) const {
    if (!options_.affine) fail(name_, "the layer has no parameters; build it with .affine = true");
    member = replacement(name_, name, member, value);
  }

  std::string_view name_;
  Role role_;
  Options options_;
  Vector weight_;
  Vector bias_;
};

}  // namespace spvox::detail
