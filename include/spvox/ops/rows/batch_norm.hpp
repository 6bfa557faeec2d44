// Batch normalisation by given statistics, and its gradients. With the `batch_statistics` of its
// input it is PyTorch's training mode, and with running ones its evaluation mode.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "spvox/ops/fused_steps.hpp"
#include "spvox/ops/rows/batch_statistics.hpp"
#include "spvox/ops/rows/norm_parameters.hpp"

namespace spvox {

/// Whether the statistics of a batch norm are those of its input, and so pass on a gradient.
enum class NormMode : std::uint8_t { evaluation, training };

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

/// Runs on `device`.
template <class Sum, class Device>
FoldedNorm<Sum, Device> fold_norm(std::string_view operation, const Device& device,
                                  const NormParameters<Sum, Device>& parameters,
                                  const BatchStatistics<Sum, Device>& statistics) {
  Operands<Device> operands(operation, device);
  const NormView<Sum> norm = read_norm(operands, parameters, parameters.weight.size());
  const auto channels = static_cast<int>(parameters.weight.size());
  const auto [mean, variance] = read_statistics(operands, statistics, channels);
  const Tensor<Sum, 1, Device> scale(device, {channels});
  const Tensor<Sum, 1, Device> shift(device, {channels});
  for_each(device, channels,
           FoldBatchNorm<Sum>{norm.eps, norm.weight, norm.bias, mean, variance, scale.data(),
                              shift.data()});
  return {scale, shift};
}

template <class X>
ResultFor<X> batch_norm_as(std::string_view operation, const X& x,
                           const ParametersFor<X>& parameters, const StatisticsFor<X>& statistics,
                           const OutputRows<X>& output) {
  FusedSteps<ResultFor<X>> steps;
  steps.norm = fold_norm(operation, x.device(), parameters, statistics);
  return apply_steps(operation, x, steps, output);
}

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

template <class T, class Device>
void batch_norm_gradients(const RowOperands<T, Device>& operands,
                          const NormView<Accumulator<T>>& norm,
                          const StatisticsView<Accumulator<T>>& statistics, NormMode mode,
                          Matrix<const T> gradient, GradientTargets<T> targets) {
  using Sum = Accumulator<T>;
  const Device& device = operands.device();
  const Rows rows = operands.rows;
  const int channels = gradient.pitch;
  // The input's gradient needs both sums, so scratch rows take those that the caller does not want.
  const Tensor<Sum, 2, Device> scratch(device, {5, channels});
  const auto row = [&](int i) { return scratch.data() + i * channels; };
  if (!targets.bias) targets.bias = row(3);
  if (!targets.weight) targets.weight = row(4);

  const auto centred = zip<Sum>(Minus{}, operands.input, per_channel(statistics.mean));
  sum_rows(device, rows, channels, gradient, targets.bias);
  sum_rows(device, rows, channels, zip<Sum>(Times{}, gradient, centred), targets.weight);
  for_each(device, channels,
           NormFactors<Sum>{rows,
                            norm.eps,
                            mode == NormMode::training,
                            norm.weight,
                            statistics.variance,
                            targets.bias,
                            targets.weight,
                            {row(0), channels}});
  if (!targets.input.data) return;
  const auto factor = [&](int i) { return per_channel<Sum>(row(i)); };
  write_rows(device, rows, channels,
             zip<Sum>(NormInputGradient{}, gradient, centred, factor(0), factor(1), factor(2)),
             targets.input);
}

template <class X>
void batch_norm_backward_as(std::string_view operation, const X& x,
                            const ParametersFor<X>& parameters, const StatisticsFor<X>& statistics,
                            NormMode mode, const OutputGradient<X>& gradient,
                            const BuffersFor<X, 1>& buffers) {
  RowOperands operands(operation, x);
  const int channels = operands.input.pitch;
  const auto norm = read_norm(operands, parameters, channels);
  const auto moments = read_statistics(operands, statistics, channels);
  const auto values = read_gradient(operands, gradient, operands.shape());
  batch_norm_gradients(operands, norm, moments, mode, values,
                       write_gradients(operands, buffers, {channels}));
}

}  // namespace detail

/// A batch norm as one of the `FusedSteps` of a convolution. Runs on the weight's device.
template <class Sum, class Device>
[[nodiscard]] FoldedNorm<Sum, Device> fold_batch_norm(
    const NormParameters<Sum, Device>& parameters,
    const std::type_identity_t<BatchStatistics<Sum, Device>>& statistics) {
  return detail::fold_norm("fold_batch_norm", parameters.weight.device(), parameters, statistics);
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias` on each channel.
template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> batch_norm(const X& x,
                                              const detail::ParametersFor<X>& parameters,
                                              const detail::StatisticsFor<X>& statistics) {
  return detail::batch_norm_as("batch_norm", x, parameters, statistics, detail::allocate_like(x));
}

/// Writes that result to `output`, which may be the features of `x` themselves.
template <FeatureRows X>
void batch_norm_into(const X& x, const detail::ParametersFor<X>& parameters,
                     const detail::StatisticsFor<X>& statistics,
                     const detail::OutputRows<X>& output) {
  detail::batch_norm_as("batch_norm_into", x, parameters, statistics, output);
}

template <FeatureRows X>
[[nodiscard]] detail::GradientsFor<X, 1> batch_norm_backward(
    const X& x, const detail::ParametersFor<X>& parameters,
    const detail::StatisticsFor<X>& statistics, NormMode mode,
    const detail::OutputGradient<X>& gradient, BackwardOptions wanted = {}) {
  return detail::new_gradients<1>(x, parameters.weight.shape(), wanted, [&](const auto& buffers) {
    detail::batch_norm_backward_as("batch_norm_backward", x, parameters, statistics, mode, gradient,
                                   buffers);
  });
}

template <FeatureRows X>
void batch_norm_backward_into(const X& x, const detail::ParametersFor<X>& parameters,
                              const detail::StatisticsFor<X>& statistics, NormMode mode,
                              const detail::OutputGradient<X>& gradient,
                              const detail::BuffersFor<X, 1>& buffers) {
  detail::batch_norm_backward_as("batch_norm_backward_into", x, parameters, statistics, mode,
                                 gradient, buffers);
}

}  // namespace spvox
