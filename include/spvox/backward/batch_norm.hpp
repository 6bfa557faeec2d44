// Batch normalisation in training mode, and the gradients of both modes.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "spvox/backward/gradient.hpp"
#include "spvox/nn/batch_norm.hpp"
#include "spvox/ops/reduce_segments.hpp"

namespace spvox {

/// Of each channel, over all rows of a batch. No rows give zeros.
template <class Sum, DevicePolicy Device>
struct BatchStatistics {
  Tensor<const Sum, 1, Device> mean;
  /// The biased one.
  Tensor<const Sum, 1, Device> variance;
};

template <FeatureRows X>
[[nodiscard]] BatchStatistics<Accumulator<typename X::value_type>, typename X::device_type>
batch_statistics(const X& x) {
  using Sum = Accumulator<typename X::value_type>;
  const detail::RowOperands operands("batch_statistics", x);
  const int channels = operands.input.pitch;
  const auto mean =
      detail::sum_rows<Sum>(x.device(), operands.rows, channels, operands.input, true);
  const auto squares = detail::zip<Sum>(detail::SquaredDistance{}, operands.input,
                                        detail::per_channel<Sum>(mean.data()));
  return {mean, detail::sum_rows<Sum>(x.device(), operands.rows, channels, squares, true)};
}

namespace detail {

template <class T, class Device>
using StatisticsFor = std::type_identity_t<BatchStatistics<Accumulator<T>, Device>>;

template <class Sum, class Device>
void read_statistics(Operands<Device>& operands, const BatchStatistics<Sum, Device>& statistics,
                     int channels) {
  operands.add("the mean is", statistics.mean.device());
  operands.add("the variance is", statistics.variance.device());
  const std::int64_t held =
      (statistics.mean.size() == channels ? statistics.variance : statistics.mean).size();
  if (held == channels) return;
  fail(operands.operation(), "the batch norm has ", channels, " channels but gets rows of ", held,
       "; give it .channels = ", held);
}

template <class Sum>
struct BlendStatistics {
  Rows rows;
  double momentum;
  const Sum* batch[2];  // the mean, then the variance
  const Sum* before[2];
  Sum* after[2];
  const std::int64_t* batches_before;
  std::int64_t* batches_after;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const double count = rows.count();
    const bool counts = count > 1;  // fewer rows have no unbiased variance
    for (int moment = 0; moment < 2; ++moment) {
      const double unbiased =
          batch[moment][i] * (moment == 0 ? 1 : count / greater(count - 1, 1.0));
      const Sum old = before[moment][i];
      after[moment][i] = counts ? static_cast<Sum>(old + momentum * (unbiased - old)) : old;
    }
    if (i == 0) *batches_after = *batches_before + counts;
  }
};

/// From the sums of `gradient` and of `gradient * (x - mean)`, the weight's gradient and the three
/// factors of `NormInputGradient`.
template <class Sum>
struct NormFactors {
  Rows rows;
  double eps;
  bool from_batch;
  const Sum* weight;
  const Sum* variance;
  const Sum* plain_sums;
  Sum* centred_sums;  // become the weight's gradient
  Matrix<Sum> factors;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const double scale = 1 / ::sqrt(variance[i] + eps);
    const double direct = weight[i] * scale;
    const double share = direct / greater(rows.count(), 1);
    const double centred = centred_sums[i];
    centred_sums[i] = static_cast<Sum>(centred * scale);
    factors.data[i] = static_cast<Sum>(direct);
    factors.data[factors.pitch + i] =
        static_cast<Sum>(from_batch ? share * centred * scale * scale : 0);
    factors.data[2 * factors.pitch + i] = static_cast<Sum>(from_batch ? share * plain_sums[i] : 0);
  }
};

struct NormInputGradient {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum gradient, Sum centred, Sum direct,
                                                Sum through_variance, Sum through_mean) const {
    return gradient * direct - centred * through_variance - through_mean;
  }
};

template <class T, class Device, class X>
LayerGradients<T, 1, Device> batch_norm_backward(const BatchNorm1d<T, Device>& layer, const X& x,
                                                 const StatisticsFor<T, Device>& statistics,
                                                 bool from_batch, const OutputGradient<X>& gradient,
                                                 BackwardOptions wanted) {
  using Sum = Accumulator<T>;
  const int channels = layer.options().channels;
  RowOperands operands("BatchNorm1d", x);
  operands.require_channels(channels, "channels");
  operands.add("the batch norm is", layer.device());
  read_statistics(operands, statistics, channels);
  const Rows rows = operands.rows;
  const auto values = read_gradient(operands, gradient, {rows.capacity, channels});

  const Device& device = x.device();
  const auto centred =
      zip<Sum>(Minus{}, operands.input,
               per_channel(operands.read("the statistics are", statistics.mean).data));
  const auto bias = sum_rows<Sum>(device, rows, channels, values);
  const auto weight = sum_rows<Sum>(device, rows, channels, zip<Sum>(Times{}, values, centred));
  const Tensor<Sum, 2, Device> factors(device, {3, channels});
  for_each(device, channels,
           NormFactors<Sum>{rows,
                            layer.options().eps,
                            from_batch,
                            layer.weight().data(),
                            statistics.variance.data(),
                            bias.data(),
                            weight.data(),
                            {factors.data(), channels}});
  if (!wanted.input) return {std::nullopt, weight, bias};
  const auto factor = [&](int i) { return per_channel<Sum>(factors.data() + i * channels); };
  return {
      tabulate<T>(device, rows, channels,
                  zip<Sum>(NormInputGradient{}, values, centred, factor(0), factor(1), factor(2))),
      weight, bias};
}

}  // namespace detail

/// A copy of `layer` that normalises by `statistics`. With those of `x`, its result on `x` is that
/// of training mode.
template <class T, class Device>
[[nodiscard]] BatchNorm1d<T, Device> with_statistics(
    BatchNorm1d<T, Device> layer, const detail::StatisticsFor<T, Device>& statistics) {
  detail::Operands<Device> operands("BatchNorm1d", layer.device());
  detail::read_statistics(operands, statistics, layer.options().channels);
  auto& state = detail::Access::state(layer);
  state.mean = statistics.mean;
  state.variance = statistics.variance;
  state = state.folded();
  return layer;
}

/// Moves the running statistics towards those of `x` by the layer's momentum, with the unbiased
/// variance as in PyTorch. A batch of under two rows leaves them alone.
template <class T, class Device, FeatureRows X>
void update_running_statistics(BatchNorm1d<T, Device>& layer, const X& x,
                               const detail::StatisticsFor<T, Device>& statistics) {
  if constexpr (detail::require_input<T, Device, X>) {
    using Sum = Accumulator<T>;
    const Device device = layer.device();
    const int channels = layer.options().channels;
    detail::Operands<Device> operands("BatchNorm1d", device);
    operands.add("the batch is", x.device());
    detail::read_statistics(operands, statistics, channels);

    auto state = detail::Access::state(layer);
    const Tensor<Sum, 1, Device> mean(device, {channels});
    const Tensor<Sum, 1, Device> variance(device, {channels});
    const Tensor<std::int64_t, 1, Device> batches(device, {1});
    for_each(device, channels,
             detail::BlendStatistics<Sum>{detail::rows_of("BatchNorm1d", x),
                                          layer.options().momentum,
                                          {statistics.mean.data(), statistics.variance.data()},
                                          {state.mean.data(), state.variance.data()},
                                          {mean.data(), variance.data()},
                                          state.batches_tracked.data(),
                                          batches.data()});
    state.mean = mean;
    state.variance = variance;
    state.batches_tracked = batches;
    detail::Access::state(layer) = state.folded();
  }
}

/// In training mode, where `statistics` are those of `x`.
template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(
    const BatchNorm1d<T, Device>& layer, const X& x,
    const detail::StatisticsFor<T, Device>& statistics, const detail::OutputGradient<X>& gradient,
    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    return detail::batch_norm_backward(layer, x, statistics, true, gradient, wanted);
  }
}

/// In evaluation mode.
template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(const BatchNorm1d<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    return detail::batch_norm_backward(layer, x, {layer.running_mean(), layer.running_var()}, false,
                                       gradient, wanted);
  }
}

}  // namespace spvox
