// Layer normalisation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/nn/parameter.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/ops/normalize_rows.hpp"

namespace spvox {

struct LayerNormOptions {
  int channels = 0;
  double eps = 1e-5;
  /// Without it, the weight stays 1 and the bias 0, and checkpoints hold neither.
  bool affine = true;
};

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and the biased variance of
/// each row, as PyTorch's `LayerNorm`.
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
    LayerNorm<T, Target> copy(target, options_);
    if (options_.affine) {
      copy.set_weight(weight_.to(target));
      copy.set_bias(bias_.to(target));
    }
    return copy;
  }

  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      const int channels = options_.channels;
      detail::RowOperands operands("LayerNorm", x);
      operands.require_channels(channels, "channels");
      operands.add("the weights are", device());
      const Tensor<T, 2, Device> result(x.device(), {operands.rows.capacity, channels});
      for_each_row<T>(x.device(), operands.rows, channels,
                      detail::NormalizeRow<T>{operands.input,
                                              {result.data(), channels},
                                              weight_.data(),
                                              bias_.data(),
                                              static_cast<Sum>(options_.eps)});
      return detail::like(x, result);
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }

 private:
  friend detail::Stateful;

  template <class Visit>
  void for_each_parameter(const Visit& visit) {
    if (!options_.affine) return;
    visit("weight", weight_);
    visit("bias", bias_);
  }

  void replace(std::string_view name, Vector& member, const Vector& value) const {
    if (!options_.affine) {
      detail::fail("LayerNorm", "the layer has no parameters; build it with .affine = true");
    }
    member = detail::replacement("LayerNorm", name, member, value);
  }

  void load(detail::StateReader& reader, const std::string& prefix) {
    if (!options_.affine) return;
    weight_ = reader.take_like(prefix + "weight", weight_);
    bias_ = reader.take_like(prefix + "bias", bias_);
  }

  void save(StateDict& dict, WeightLayout /*layout*/, const std::string& prefix) const {
    if (!options_.affine) return;
    dict.tensors.emplace(prefix + "weight", weight_);
    dict.tensors.emplace(prefix + "bias", bias_);
  }

  Options options_;
  Vector weight_;
  Vector bias_;
};

}  // namespace spvox
