// What the convolutions and `Linear` share: a weight, a bias, and the steps fused after them.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>

#include "spvox/detail/ops/int8_filter.hpp"
#include "spvox/nn/fused.hpp"
#include "spvox/ops/window/convolution.hpp"
#include "spvox/state/model_state.hpp"

namespace spvox::detail {

/// `count` values, uniform in `±1 / sqrt(n)` for a filter whose outputs have `n` weights each.
template <class Sum, class Device>
Tensor<const Sum, 1, Device> uniform_parameter(const Device& device, std::int64_t count,
                                               const FilterShape& filter, Random& random) {
  const double bound = 1 / std::sqrt(static_cast<double>(filter.taps) * filter.group_inputs);
  return {device, {count}, random.uniform<Sum>(count, bound)};
}

struct WeightedAccess;
struct WeightedBackward;

/// Parameters are kept in `Accumulator<T>`, and start as `uniform_parameter` draws them.
template <class T, int Rank, class Device>
class WeightedLayer : public Fusing {
  static_assert(require_feature_type<T>);
  using Sum = Accumulator<T>;

 public:
  using Weight = Tensor<const Sum, Rank, Device>;
  /// `[out_channels]`.
  using Bias = Tensor<const Sum, 1, Device>;

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Weight& weight() const { return weight_; }
  [[nodiscard]] const std::optional<Bias>& bias() const { return bias_; }

  /// Copies `weight`.
  void set_weight(const Weight& weight) { adopt(replacement(name_, "weight", weight_, weight)); }

  /// Copies `bias`.
  void set_bias(const Bias& bias) {
    if (!bias_) fail(name_, "the layer has no bias; build it with .bias = true");
    bias_ = replacement(name_, "bias", *bias_, bias);
  }

  /// The magnitude of an input that is 127 in int8; see `calibrate`. State dicts hold it.
  [[nodiscard]] std::optional<float> input_range() const { return input_range_; }

  /// Without one, the layer runs in floating point.
  void set_input_range(std::optional<float> range) {
    if (range) checked_range(name_, "input_range", *range);
    product_ = renewed_product(packed_, range);
    input_range_ = range;
  }

 protected:
  WeightedLayer(std::string_view name, const Device& device, const FilterShape& filter,
                const Shape<Rank>& shape, Role role, bool bias, Random random)
      : name_(name),
        role_(role),
        weight_(uniform_parameter<Sum>(device, element_count(name, shape), filter, random)
                    .template reshape<Rank>(shape)),
        packed_(pack_weight<T>(weight_, filter.groups)) {
    if (bias) bias_ = uniform_parameter<Sum>(device, shape[0], filter, random);
  }

  template <class X, class FindPairs>
  [[nodiscard]] ResultFor<X> forward(const X& x, const FindPairs& find_pairs,
                                     const Fused<ResultFor<X>>& fused) const {
    require_unmoved(name_, weight_.size() > 0);
    require_channels(name_, x, packed_.in_channels(), "in_channels");
    auto steps = steps_of(name_, packed_.out_channels(), fused);
    steps.bias = bias_;
    return convolve_as(name_, x, find_pairs, packed_, steps, nullptr, product_.get());
  }

 private:
  friend Stateful;
  friend WeightedAccess;
  friend WeightedBackward;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    const std::string_view wrapper = is_kernel(role_) ? "" : "linear.";
    visit({"weight", role_, wrapper}, weight_);
    if (bias_) visit({"bias", is_kernel(role_) ? Role::row : Role::parameter, wrapper}, *bias_);
  }

  void refresh() { adopt(weight_); }

  void adopt(const Weight& weight) {
    const auto packed = pack_weight<T>(weight, packed_.groups());
    product_ = renewed_product(packed, input_range_);
    packed_ = packed;
    weight_ = weight;
  }

  [[nodiscard]] std::shared_ptr<const FilterProduct<T, Device>> renewed_product(
      const PackedWeight<T, Device>& packed, std::optional<float> range) const {
    return product_ && range ? product_->renewed(name_, weight_state(packed), *range) : nullptr;
  }

  std::string_view name_;
  Role role_;
  Weight weight_;
  std::optional<Bias> bias_;
  PackedWeight<T, Device> packed_;
  std::optional<float> input_range_;
  std::shared_ptr<const FilterProduct<T, Device>> product_;  // null in floating point
};

/// What int8 and its calibration need of a layer.
struct WeightedAccess {
  template <class T, int Rank, class Device>
  static const WeightState<T, Device>& weight(const WeightedLayer<T, Rank, Device>& layer) {
    return weight_state(layer.packed_);
  }

  template <class T, int Rank, class Device>
  static void set_product(
      WeightedLayer<T, Rank, Device>& layer,
      std::type_identity_t<std::shared_ptr<const FilterProduct<T, Device>>> product) {
    layer.product_ = std::move(product);
  }

  /// The layer must have a range.
  template <class T, int Rank, class Device>
  static void use_int8(std::string_view operation, WeightedLayer<T, Rank, Device>& layer) {
    layer.product_ = std::make_shared<Int8Product<T, Device>>(operation, weight(layer),
                                                              layer.input_range_.value());
  }

  template <class T, int Rank, class Device>
  static bool in_int8(const WeightedLayer<T, Rank, Device>& layer) {
    return layer.product_ && layer.input_range_;
  }

  /// Whether int8 runs beside its features.
  template <class T, int Rank, class Device>
  static std::bool_constant<goes_with_int8<T>> suits_int8(const WeightedLayer<T, Rank, Device>&);
};

/// `copy`, which has the ranges of `model`, with the same layers in int8.
template <class Copy, class Model>
Copy with_int8_of(Copy copy, const Model& model) {
  std::set<std::string> rounded;
  // Nothing is changed, as in `state_dict`.
  for_each_layer(const_cast<Model&>(model), "",
                 [&]<class Layer>(const std::string& path, const Layer& layer) {
                   if constexpr (HasInputRange<Layer>) {
                     if (WeightedAccess::in_int8(layer)) rounded.insert(path);
                   }
                 });
  for_each_layer(copy, "", [&](const std::string& path, auto& layer) {
    if constexpr (requires { requires decltype(WeightedAccess::suits_int8(layer))::value; }) {
      if (rounded.contains(path)) WeightedAccess::use_int8("to", layer);
    }
  });
  return copy;
}

/// The gradients of `layer.forward`, with no fused steps.
struct WeightedBackward {
  template <class T, int Rank, class Device, class X, class FindPairs>
  static LayerGradients<T, Rank, Device> run(const WeightedLayer<T, Rank, Device>& layer,
                                             const X& x, const FindPairs& find_pairs,
                                             const OutputGradient<X>& gradient,
                                             BackwardOptions wanted) {
    require_channels(layer.name_, x, layer.packed_.in_channels(), "in_channels");
    wanted.bias = wanted.bias && layer.bias_;
    return new_gradients<Rank>(x, layer.weight_.shape(), wanted, [&](const auto& buffers) {
      convolve_backward_as(layer.name_, x, find_pairs, layer.packed_, gradient, buffers);
    });
  }
};

}  // namespace spvox::detail
