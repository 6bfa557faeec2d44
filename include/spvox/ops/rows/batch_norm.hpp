// Batch normalisation by given statistics, and its gradients. With the `batch_statistics` of its
// input it is PyTorch's training mode, and with running ones its evaluation mode.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/ops/fused_steps.hpp"
#include "spvox/ops/rows/batch_statistics.hpp"
#include "spvox/ops/rows/norm_parameters.hpp"

namespace spvox {

/// Whether the statistics of a batch norm are those of its input, and so pass on a gradient.
enum class NormMode : std::uint8_t { evaluation, training };

namespace detail {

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

/// A reader: the gradient of a norm's output, from that of the activation after it.
template <class T>
struct BeforeActivation {
  using Sum = Accumulator<T>;

  Matrix<const T> gradient;
  Matrix<const T> activated;  // its output, which tells the slope; null without one
  bool leaks;
  LeakyFormula<Sum> leaky;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    if (!activated.data) return load_as<Sum, N>(gradient, row, channel);
    if (leaks) return zip<Sum>(leaky, activated, gradient).template load<N>(row, channel);
    return zip<Sum>(ReluFormula<Sum>{}, activated, gradient).template load<N>(row, channel);
  }
};

/// Columns whose totals are the sums of `gradient` and of `gradient * (x - mean)`. They give the
/// parameters' gradients, and the three factors of the input's.
template <class T>
struct NormGradients {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  BeforeActivation<T> gradient;
  NormView<Sum> norm;
  StatisticsView<Sum> statistics;
  bool from_batch;
  GradientTargets<T> targets;
  Matrix<T> residual;   // gets `gradient`, or is null
  Matrix<Sum> factors;  // [3, channels]

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Totals<Sum, N> over(int first, int end, int step,
                                                                   int channel) const {
    Totals<Sum, N> totals{{}, {}, first < end ? ceil_div(end - first, step) : 0};
    const auto mean = Pack<Sum, N>::load(statistics.mean + channel);
    SPVOX_UNROLL_LOADS
    for (int turn = 0; turn < totals.rows; ++turn) {
      const auto values = load_as<Sum, N>(input, first + turn * step, channel);
      const auto slopes = gradient.template load<N>(first + turn * step, channel);
      for (int i = 0; i < N; ++i) {
        totals.first[i] += slopes[i];
        totals.second[i] += slopes[i] * (values[i] - mean[i]);
      }
    }
    return totals;
  }

  template <int N>
  SPVOX_HOST_DEVICE static SPVOX_INLINE void merge(Totals<Sum, N>& earlier,
                                                   const Totals<Sum, N>& later) {
    for (int i = 0; i < N; ++i) {
      earlier.first[i] += later.first[i];
      earlier.second[i] += later.second[i];
    }
    earlier.rows += later.rows;
  }

  SPVOX_HOST_DEVICE void finish(int i, const Totals<Sum, 1>& totals) const {
    const double scale = 1 / ::sqrt(statistics.variance[i] + norm.eps);
    const double direct = norm.weight[i] * scale;
    const double share = direct / greater(totals.rows, 1);
    const double centred = totals.second[0];
    if (targets.bias) targets.bias[i] = totals.first[0];
    if (targets.weight) targets.weight[i] = static_cast<Sum>(centred * scale);
    factors.data[i] = static_cast<Sum>(direct);
    factors.data[factors.pitch + i] =
        static_cast<Sum>(from_batch ? share * centred * scale * scale : 0);
    factors.data[2 * factors.pitch + i] =
        static_cast<Sum>(from_batch ? share * totals.first[0] : 0);
  }

  /// The second pass, which writes the rows.
  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t row, int channel) const {
    auto slopes = gradient.template load<N>(row, channel);
    const auto values = load_as<Sum, N>(input, row, channel);
    const auto mean = Pack<Sum, N>::load(statistics.mean + channel);
    const auto direct = factors.template load<N>(0, channel);
    const auto through_variance = factors.template load<N>(1, channel);
    const auto through_mean = factors.template load<N>(2, channel);
    if (residual.data) residual.store(slopes, row, channel);
    for (int i = 0; i < N; ++i) {
      slopes[i] =
          slopes[i] * direct[i] - (values[i] - mean[i]) * through_variance[i] - through_mean[i];
    }
    if (targets.input.data) targets.input.store(slopes, row, channel);
  }
};

/// `job` lacks its factors.
template <class T, class Device>
void batch_norm_gradients(const Device& device, Rows rows, NormGradients<T> job) {
  const int channels = job.input.pitch;
  const auto factors = allocate<Accumulator<T>>(device, 3 * channels);
  job.factors = {factors.get(), channels};
  reduce_columns<T>(device, rows, channels, job);
  if (job.targets.input.data || job.residual.data) for_each_run<T>(device, rows, channels, job);
}

/// The steps that followed a norm in the same pass.
template <class X>
struct AfterNorm {
  FusedActivation activation{};
  std::optional<OutputGradient<X>> activated{};
  /// Gets the gradient from before the activation.
  std::optional<OutputRows<X>> residual{};
};

template <class X>
void batch_norm_backward_as(std::string_view operation, const X& x,
                            const ParametersFor<X>& parameters, const StatisticsFor<X>& statistics,
                            NormMode mode, const OutputGradient<X>& gradient,
                            const BuffersFor<X, 1>& buffers, const AfterNorm<X>& after = {}) {
  using T = typename X::value_type;
  RowOperands operands(operation, x);
  const int channels = operands.input.pitch;
  const auto norm = read_norm(operands, parameters, channels);
  const auto moments = read_statistics(operands, statistics, channels);
  const BeforeActivation<T> slopes{
      read_gradient(operands, gradient, operands.shape()),
      after.activated ? operands.read("the output is", *after.activated) : Matrix<const T>{},
      after.activation.kind == Activation::leaky_relu,
      LeakyFormula<Accumulator<T>>(after.activation.negative_slope)};
  const auto targets = write_gradients(operands, buffers, {channels});
  const Matrix<T> residual = after.residual ? operands.write("the residual's gradient is",
                                                             *after.residual, operands.shape())
                                            : Matrix<T>{};
  batch_norm_gradients(operands.device(), operands.rows,
                       NormGradients<T>{operands.input,
                                        slopes,
                                        norm,
                                        moments,
                                        mode == NormMode::training,
                                        targets,
                                        residual,
                                        {}});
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
