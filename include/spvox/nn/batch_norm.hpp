// The batch norm layer, with its running statistics.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/nn/layer_parts.hpp"
#include "spvox/ops/rows/batch_norm.hpp"

namespace spvox {

struct BatchNormOptions {
  int channels = 0;
  double eps = 1e-5;
  /// The share of each training batch in the running statistics.
  double momentum = 0.1;
};

template <class Output>
struct Fused;

namespace detail {

template <class Sum, class Device>
struct NormState {
  BatchNormOptions options;
  NormParameters<Sum, Device> parameters;
  BatchStatistics<Sum, Device> running;
  Tensor<const std::int64_t, 1, Device> batches_tracked;  // [1]
  FoldedNorm<Sum, Device> folded = fold();

  [[nodiscard]] FoldedNorm<Sum, Device> fold() const {
    return fold_norm("BatchNorm1d", parameters.weight.device(), parameters, running);
  }

  void require_rows(std::string_view operation, std::int64_t channels) const {
    require_unmoved("BatchNorm1d", folded.scale.size() > 0);
    if (channels == options.channels) return;
    fail(operation, "the batch norm has ", options.channels, " channels but gets rows of ",
         channels, "; give it .channels = ", channels);
  }
};

template <class Sum, class Device>
NormState<Sum, Device> initial_norm(const Device& device, const BatchNormOptions& options) {
  const auto ones = detail::ones<Sum>(device, checked_norm("BatchNorm1d", options));
  const auto zeros = Tensor<Sum, 1, Device>::zeros(device, ones.shape());
  check_momentum("BatchNorm1d", options.momentum);
  return {options, {ones, zeros, options.eps}, {zeros, ones}, {device, {1}, {0}}};
}

}  // namespace detail

/// `batch_norm` by its running statistics, as PyTorch's `BatchNorm1d` in evaluation mode. On a
/// `Tape` it is in training mode. It starts with PyTorch's initial values.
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
      : state_(detail::initial_norm<Sum>(device, options)) {}

  /// A layer of another device does not compile.
  template <class Other>
  BatchNorm1d(const BatchNorm1d<T, Other>& other)
      : BatchNorm1d(detail::if_same_device<Device, Other, BatchNorm1d>(other)) {}

  [[nodiscard]] const Device& device() const { return weight().device(); }
  [[nodiscard]] const BatchNormOptions& options() const { return state_.options; }
  [[nodiscard]] const Vector& weight() const { return state_.parameters.weight; }
  [[nodiscard]] const Vector& bias() const { return state_.parameters.bias; }
  [[nodiscard]] const Vector& running_mean() const { return state_.running.mean; }
  [[nodiscard]] const Vector& running_var() const { return state_.running.variance; }

  // Each copies its argument.
  void set_weight(const Vector& weight) { replace("weight", weight); }
  void set_bias(const Vector& bias) { replace("bias", bias); }
  void set_running_mean(const Vector& mean) { replace("running_mean", mean); }
  void set_running_var(const Vector& variance) { replace("running_var", variance); }

  template <DevicePolicy Target>
  [[nodiscard]] BatchNorm1d<T, Target> to(const Target& target) const {
    return detail::with_tensors_of(BatchNorm1d<T, Target>(target, options()), *this);
  }

  template <FeatureRows X>
  [[nodiscard]] detail::ResultFor<X> operator()(const X& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      state_.require_rows("BatchNorm1d", detail::matrix_of(x).extent(1));
      FusedSteps<detail::ResultFor<X>> steps;
      steps.norm = state_.folded;
      return detail::apply_steps("BatchNorm1d", x, steps, detail::allocate_like(x));
    }
  }

  /// On a tape it is the first of the steps that nn/fused.hpp records.
  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    if constexpr (detail::require_input<T, Device, X>) {
      return record_fused("BatchNorm1d", x, Fused<Tracked<detail::ResultFor<X>, S>>{*this});
    }
  }

 private:
  friend detail::Access;
  friend detail::Stateful;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    using detail::Role;
    visit({"weight", Role::parameter, "bn."}, state_.parameters.weight);
    visit({"bias", Role::parameter, "bn."}, state_.parameters.bias);
    visit({"running_mean", Role::statistic, "bn."}, state_.running.mean);
    visit({"running_var", Role::statistic, "bn."}, state_.running.variance);
    visit({"num_batches_tracked", Role::counter, "bn."}, state_.batches_tracked);
  }

  void refresh() { state_.folded = state_.fold(); }

  void replace(std::string_view name, const Vector& value) {
    borrow_parameter(*this, name, detail::replacement("BatchNorm1d", name, weight(), value));
  }

  State state_;
};

namespace detail {

template <class T, class Device, class X>
LayerGradients<T, 1, Device> layer_backward(
    const BatchNorm1d<T, Device>& layer, const X& x,
    const BatchStatistics<Accumulator<T>, Device>& statistics, NormMode mode,
    const OutputGradient<X>& gradient, BackwardOptions wanted, const AfterNorm<X>& after = {}) {
  if constexpr (require_input<T, Device, X>) {
    require_channels("BatchNorm1d", x, layer.options().channels, "channels");
    return new_gradients<1>(x, layer.weight().shape(), wanted, [&](const auto& buffers) {
      batch_norm_backward_as("BatchNorm1d", x, Access::state(layer).parameters, statistics, mode,
                             gradient, buffers, after);
    });
  }
}

template <class T, class Device>
using LayerStatistics = std::type_identity_t<BatchStatistics<Accumulator<T>, Device>>;

/// The running statistics of a norm after one more batch, in new memory.
template <class Sum, class Device>
struct NextStatistics {
  Tensor<Sum, 1, Device> mean;
  Tensor<Sum, 1, Device> variance;
  Tensor<std::int64_t, 1, Device> batches;

  NextStatistics(const Device& device, int channels)
      : mean(device, {channels}), variance(device, {channels}), batches(device, {1}) {}

  /// What fills them.
  BlendStatistics<Sum> blend(Operands<Device>& operands, const NormState<Sum, Device>& state,
                             Rows rows, StatisticsView<Sum> batch) const {
    operands.add("the counter is", state.batches_tracked.device());
    const auto before = read_statistics(operands, state.running, state.options.channels);
    return {rows,
            state.options.momentum,
            {batch.mean, batch.variance},
            {before.mean, before.variance},
            {mean.data(), variance.data()},
            state.batches_tracked.data(),
            batches.data()};
  }
};

/// A norm in training that has seen a batch.
template <class Sum, class Device>
struct TrainedNorm {
  BatchStatistics<Sum, Device> batch;
  FoldedNorm<Sum, Device> folded;  // by those
  NormState<Sum, Device> next;
};

/// `batch_statistics`, `with_statistics` and `update_running_statistics` in one pass.
template <class Sum, class Device, class X>
TrainedNorm<Sum, Device> train_norm(std::string_view operation, const NormState<Sum, Device>& state,
                                    const X& x) {
  state.require_rows(operation, matrix_of(x).extent(1));
  const int channels = state.options.channels;
  const Device& own = state.parameters.weight.device();
  const NextStatistics<Sum, Device> next(own, channels);
  const auto vector = [&](const Device& on) { return Tensor<Sum, 1, Device>(on, {channels}); };
  const Tensor<Sum, 1, Device> batch[] = {vector(x.device()), vector(x.device())};
  const Tensor<Sum, 1, Device> by_batch[] = {vector(x.device()), vector(x.device())};
  const Tensor<Sum, 1, Device> by_running[] = {vector(own), vector(own)};

  RowOperands operands(operation, x);
  const NormView<Sum> norm = read_norm(operands, state.parameters, channels);
  const auto fold = [&](const Sum* mean, const Sum* variance, const auto& into) {
    return FoldBatchNorm<Sum>{norm.eps, norm.weight,    norm.bias,     mean,
                              variance, into[0].data(), into[1].data()};
  };
  const TrainNorm<Sum> training{
      fold(batch[0].data(), batch[1].data(), by_batch),
      next.blend(operands, state, operands.rows, {batch[0].data(), batch[1].data()}),
      fold(next.mean.data(), next.variance.data(), by_running)};
  channel_moments(
      x.device(), operands.rows,
      Moments<typename X::value_type>{operands.input, batch[0].data(), batch[1].data(), training});
  return {{batch[0], batch[1]},
          {by_batch[0], by_batch[1]},
          {state.options,
           state.parameters,
           {next.mean, next.variance},
           next.batches,
           {by_running[0], by_running[1]}}};
}

}  // namespace detail

/// A copy of `layer` that normalises by `statistics`. With those of `x`, its result on `x` is that
/// of training mode.
template <class T, class Device>
[[nodiscard]] BatchNorm1d<T, Device> with_statistics(
    BatchNorm1d<T, Device> layer, const detail::LayerStatistics<T, Device>& statistics) {
  auto& state = detail::Access::state(layer);
  state.require_rows("BatchNorm1d", statistics.mean.size());
  state.running = statistics;
  state.folded = state.fold();
  return layer;
}

/// Moves the running statistics towards those of `x` by the layer's momentum, with the unbiased
/// variance as in PyTorch. A batch of under two rows leaves them alone, and so does a channel
/// that is not finite.
template <class T, class Device, FeatureRows X>
void update_running_statistics(BatchNorm1d<T, Device>& layer, const X& x,
                               const detail::LayerStatistics<T, Device>& statistics) {
  if constexpr (detail::require_input<T, Device, X>) {
    using Sum = Accumulator<T>;
    const auto state = detail::Access::state(layer);
    state.require_rows("BatchNorm1d", statistics.mean.size());
    const Device device = layer.device();
    const int channels = state.options.channels;
    detail::Operands<Device> operands("BatchNorm1d", device);
    operands.add("the batch is", x.device());
    const auto batch = detail::read_statistics(operands, statistics, channels);
    const detail::NextStatistics<Sum, Device> next(device, channels);
    detail::run_each(device, channels,
                     next.blend(operands, state, detail::rows_of("BatchNorm1d", x), batch));
    detail::Access::state(layer) = {
        state.options, state.parameters, {next.mean, next.variance}, next.batches};
  }
}

/// In training mode, where `statistics` are those of `x`.
template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(
    const BatchNorm1d<T, Device>& layer, const X& x,
    const detail::LayerStatistics<T, Device>& statistics, const detail::OutputGradient<X>& gradient,
    BackwardOptions wanted = {}) {
  return detail::layer_backward(layer, x, statistics, NormMode::training, gradient, wanted);
}

/// In evaluation mode.
template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(const BatchNorm1d<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  return detail::layer_backward(layer, x, detail::Access::state(layer).running,
                                NormMode::evaluation, gradient, wanted);
}

}  // namespace spvox
