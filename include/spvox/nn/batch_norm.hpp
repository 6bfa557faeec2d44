// Batch normalisation with running statistics.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/nn/parameter.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/ops/pointwise.hpp"

namespace spvox {

struct BatchNormOptions {
  int channels = 0;
  double eps = 1e-5;
  /// The share of each training batch in the running statistics.
  double momentum = 0.1;
};

namespace detail {

template <class Sum>
struct FoldBatchNorm {
  double eps;
  const Sum* weight;
  const Sum* bias;
  const Sum* mean;
  const Sum* variance;
  Sum* scale;
  Sum* shift;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const double factor = weight[i] / ::sqrt(variance[i] + eps);
    scale[i] = static_cast<Sum>(factor);
    shift[i] = static_cast<Sum>(bias[i] - mean[i] * factor);
  }
};

/// The parameters of a batch norm, and what they fold to: `y = x * scale + shift`.
template <class Sum, class Device>
struct NormState {
  using Vector = Tensor<const Sum, 1, Device>;

  BatchNormOptions options;
  Vector weight;
  Vector bias;
  Vector mean;
  Vector variance;
  Tensor<const std::int64_t, 1, Device> batches_tracked;  // [1]
  Vector scale = weight;                                  // until it is folded
  Vector shift = bias;

  [[nodiscard]] NormState folded() const {
    const Tensor<Sum, 1, Device> factors(weight.device(), weight.shape());
    const Tensor<Sum, 1, Device> terms(weight.device(), weight.shape());
    for_each(weight.device(), options.channels,
             FoldBatchNorm<Sum>{options.eps, weight.data(), bias.data(), mean.data(),
                                variance.data(), factors.data(), terms.data()});
    return {options, weight, bias, mean, variance, batches_tracked, factors, terms};
  }

  /// Makes this norm a step of `epilogue`, for rows of `channels`.
  template <class T>
  void attach(int channels, Operands<Device>& operands, Epilogue<T>& epilogue) const {
    if (channels != options.channels) {
      fail(operands.operation(), "the batch norm has ", options.channels,
           " channels but gets rows of ", channels, "; give it .channels = ", channels);
    }
    operands.add("the batch norm is", scale.device());
    epilogue.scale = scale.data();
    epilogue.shift = shift.data();
  }
};

}  // namespace detail

/// `(x - running_mean) / sqrt(running_var + eps) * weight + bias` on each channel, as PyTorch's
/// `BatchNorm1d` in evaluation mode. On a `Tape` it is in training mode. It starts with PyTorch's
/// initial values.
template <class T, DevicePolicy Device>
class BatchNorm1d : public detail::Stateful {
  static_assert(detail::require_feature_type<T>);
  using Sum = Accumulator<T>;
  using State = detail::NormState<Sum, Device>;

 public:
  using Options = BatchNormOptions;
  /// `[channels]`.
  using Vector = Tensor<const Sum, 1, Device>;

  BatchNorm1d(const Device& device, const BatchNormOptions& options)
      : state_(initial(device, options)) {}

  /// A layer of another device does not compile.
  template <class Other>
  BatchNorm1d(const BatchNorm1d<T, Other>& other)
      : BatchNorm1d(detail::if_same_device<Device, Other, BatchNorm1d>(other)) {}

  [[nodiscard]] const Device& device() const { return state_.weight.device(); }
  [[nodiscard]] const BatchNormOptions& options() const { return state_.options; }
  [[nodiscard]] const Vector& weight() const { return state_.weight; }
  [[nodiscard]] const Vector& bias() const { return state_.bias; }
  [[nodiscard]] const Vector& running_mean() const { return state_.mean; }
  [[nodiscard]] const Vector& running_var() const { return state_.variance; }

  // Each copies its argument.
  void set_weight(const Vector& weight) { replace("weight", &State::weight, weight); }
  void set_bias(const Vector& bias) { replace("bias", &State::bias, bias); }
  void set_running_mean(const Vector& mean) { replace("running_mean", &State::mean, mean); }
  void set_running_var(const Vector& variance) {
    replace("running_var", &State::variance, variance);
  }

  template <DevicePolicy Target>
  [[nodiscard]] BatchNorm1d<T, Target> to(const Target& target) const {
    BatchNorm1d<T, Target> copy(target, options());
    detail::Access::state(copy) = detail::NormState<Sum, Target>{options(),
                                                                 weight().to(target),
                                                                 bias().to(target),
                                                                 running_mean().to(target),
                                                                 running_var().to(target),
                                                                 state_.batches_tracked.to(target)}
                                      .folded();
    return copy;
  }

  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      detail::RowOperands operands("BatchNorm1d", x);
      detail::Epilogue<T> epilogue;
      state_.attach(operands.input.pitch, operands, epilogue);
      return detail::like(x, detail::apply_epilogue(operands, epilogue));
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }

 private:
  friend detail::Access;
  friend detail::Stateful;

  template <class Visit>
  void for_each_parameter(const Visit& visit) {
    visit("weight", state_.weight);
    visit("bias", state_.bias);
  }

  void refresh() { state_ = state_.folded(); }

  void replace(std::string_view name, Vector State::* member, const Vector& value) {
    State changed = state_;
    changed.*member = detail::replacement("BatchNorm1d", name, state_.*member, value);
    state_ = changed.folded();
  }

  static State initial(const Device& device, const BatchNormOptions& options) {
    const Vector ones = detail::ones<Sum>(device, detail::checked_norm("BatchNorm1d", options));
    const Vector zeros = Vector::zeros(device, ones.shape());
    if (!(options.momentum >= 0) || options.momentum > 1) {
      detail::fail("BatchNorm1d", "momentum must be 0 to 1, got ", options.momentum);
    }
    return State{options, ones, zeros, zeros, ones, {device, {1}, {0}}}.folded();
  }

  void load(detail::StateReader& reader, const std::string& prefix) {
    const auto take = [&](const char* name) { return reader.take_like(prefix + name, weight()); };
    State loaded{options(),           take("weight"),      take("bias"), take("running_mean"),
                 take("running_var"), {device(), {1}, {0}}};
    // Old and stripped checkpoints lack the counter, and PyTorch accepts them.
    if (const std::string key = prefix + "num_batches_tracked"; reader.has(key)) {
      loaded.batches_tracked = {device(), {1}, reader.take<std::int64_t>(key, {})};
    }
    state_ = loaded.folded();
  }

  void save(StateDict& dict, WeightLayout /*layout*/, const std::string& prefix) const {
    dict.tensors.emplace(prefix + "weight", weight());
    dict.tensors.emplace(prefix + "bias", bias());
    dict.tensors.emplace(prefix + "running_mean", running_mean());
    dict.tensors.emplace(prefix + "running_var", running_var());
    dict.tensors.emplace(prefix + "num_batches_tracked",
                         StoredTensor({}, state_.batches_tracked.to_vector()));
  }

  State state_;
};

}  // namespace spvox
