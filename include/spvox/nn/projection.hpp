// What the convolutions and `Linear` share: a weight, a bias, and the steps fused after them.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/nn/fused.hpp"
#include "spvox/nn/parameter.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/nn/weight_layout.hpp"
#include "spvox/ops/filter.hpp"

namespace spvox::detail {

inline FilterShape checked_filter(std::string_view operation, int taps, int in_channels,
                                  int out_channels, int groups) {
  checked_channels(operation, "in_channels", in_channels);
  checked_channels(operation, "out_channels", out_channels);
  require_at_least(operation, "groups", groups, 1);
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail(operation, "groups must divide in_channels and out_channels, got ", groups, " for ",
         in_channels, " and ", out_channels);
  }
  if (in_channels / groups * out_channels > 1 << 28) {
    fail(operation, in_channels, " by ", out_channels,
         " channels are over 2^28 weights for each tap; use fewer, or more groups");
  }
  return {taps, groups, in_channels / groups, out_channels / groups};
}

/// Parameters are kept in `Accumulator<T>`, and start uniform in `±1 / sqrt(n)` for an output with
/// `n` weights.
template <class T, int Rank, class Device>
class Projection : public Fusing {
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

 protected:
  Projection(std::string_view name, const Device& device, const FilterShape& filter,
             const Shape<Rank>& shape, bool bias, Random random)
      : name_(name),
        weight_(device, shape, random.uniform<Sum>(element_count(name, shape), bound(filter))),
        filter_(device, filter, weight_.data()) {
    if (bias) bias_ = bias_from(random.uniform<Sum>(filter.out_channels(), bound(filter)));
  }

  /// `copy` with these parameters.
  template <class Layer>
  [[nodiscard]] Layer copied_into(Layer copy) const {
    copy.set_weight(weight_.to(copy.device()));
    if (bias_) copy.set_bias(bias_->to(copy.device()));
    return copy;
  }

  /// Checks and gathers every operand, so call it before anything is launched.
  template <class Output>
  [[nodiscard]] Epilogue<T> prepare(RowOperands<T, Device>& operands,
                                    const Fused<Output>& fused) const {
    operands.require_channels(filter_.shape().in_channels(), "in_channels");
    operands.add("the weights are", device());
    Epilogue<T> epilogue = fused_epilogue(operands, filter_.shape().out_channels(), fused);
    if (bias_) epilogue.bias = bias_->data();
    return epilogue;
  }

  /// Fills `output`.
  template <class Output>
  [[nodiscard]] Output project(const RowOperands<T, Device>& operands,
                               const PairTable<Device>* pairs, Epilogue<T> epilogue,
                               const Fused<Output>& fused, Output output) const {
    if (fused.residual) output = joined_rows(name_, output, "the residual", *fused.residual);
    epilogue.output = matrix_of(output).data();
    filter_.apply(operands.device(),
                  {pairs, operands.input, operands.rows, rows_of(name_, output), epilogue});
    return output;
  }

  void load_as(const StoredWeight& stored, StateReader& reader, const std::string& prefix) {
    adopt({device(), weight_.shape(),
           stored.from_stored(reader.take<Sum>(prefix + "weight", stored.shape()))});
    if (bias_) bias_ = bias_from(reader.take<Sum>(prefix + "bias", {bias_->size()}));
  }

  void save_as(const StoredWeight& stored, StateDict& dict, const std::string& prefix) const {
    dict.tensors.emplace(prefix + "weight",
                         StoredTensor(stored.shape(), stored.to_stored(weight_.to_vector())));
    if (bias_) dict.tensors.emplace(prefix + "bias", *bias_);
  }

 private:
  friend Stateful;

  template <class Visit>
  void for_each_parameter(const Visit& visit) {
    visit("weight", weight_);
    if (bias_) visit("bias", *bias_);
  }

  void refresh() { adopt(weight_); }

  static double bound(const FilterShape& filter) {
    return 1 / std::sqrt(static_cast<double>(filter.taps) * filter.group_inputs);
  }

  [[nodiscard]] Bias bias_from(const std::vector<Sum>& values) const {
    return {device(), {weight_.extent(0)}, values};
  }

  void adopt(const Weight& weight) {
    filter_ = {device(), filter_.shape(), weight.data()};
    weight_ = weight;
  }

  std::string_view name_;
  Weight weight_;
  std::optional<Bias> bias_;
  Filter<T, Device> filter_;
};

}  // namespace spvox::detail
