// The statistics that a batch norm takes from a batch, and those that it keeps.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/ops/feature_rows.hpp"

namespace spvox {

/// Of each channel, over all rows of a batch. No rows give zeros.
template <class Sum, DevicePolicy Device>
struct BatchStatistics {
  Tensor<const Sum, 1, Device> mean;
  /// The biased one.
  Tensor<const Sum, 1, Device> variance;
};

namespace detail {

template <class X>
using StatisticsFor = std::type_identity_t<
    BatchStatistics<Accumulator<typename X::value_type>, typename X::device_type>>;

/// A tensor that is written, with a value for each channel of `X`.
template <class X>
using OutputChannels = Tensor<Accumulator<typename X::value_type>, 1, typename X::device_type>;

template <class Sum>
struct StatisticsView {
  const Sum* mean;
  const Sum* variance;
};

template <class Sum, class Device>
StatisticsView<Sum> read_statistics(Operands<Device>& operands,
                                    const BatchStatistics<Sum, Device>& statistics, int channels) {
  return {operands.read_channels("the mean is", statistics.mean, channels),
          operands.read_channels("the variance is", statistics.variance, channels)};
}

template <class T, class Device>
void channel_moments(const RowOperands<T, Device>& operands, Accumulator<T>* mean,
                     Accumulator<T>* variance) {
  using Sum = Accumulator<T>;
  const Matrix<const T> input = operands.input;
  sum_rows(operands.device(), operands.rows, input.pitch, input, mean, true);
  sum_rows(operands.device(), operands.rows, input.pitch,
           zip<Sum>(SquaredDistance{}, input, per_channel<Sum>(mean)), variance, true);
}

template <class X>
void batch_statistics_as(std::string_view operation, const X& x, const OutputChannels<X>& mean,
                         const OutputChannels<X>& variance) {
  RowOperands operands(operation, x);
  auto* const means = operands.write("the mean is", mean, {operands.input.pitch}).data;
  channel_moments(operands, means,
                  operands.write("the variance is", variance, {operands.input.pitch}).data);
}

inline void check_momentum(std::string_view operation, double momentum) {
  if (!(momentum >= 0) || momentum > 1) fail(operation, "momentum must be 0 to 1, got ", momentum);
}

template <class Sum>
struct BlendStatistics {
  Rows rows;
  double momentum;
  const Sum* batch[2];  // the mean, then the variance
  const Sum* before[2];
  Sum* after[2];
  const std::int64_t* batches_before;
  std::int64_t* batches_after;  // or null

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const double count = rows.count();
    const bool counts = count > 1;  // fewer rows have no unbiased variance
    Sum blended[2];
    for (int moment = 0; moment < 2; ++moment) {
      const double unbiased =
          batch[moment][i] * (moment == 0 ? 1 : count / greater(count - 1, 1.0));
      const Sum old = before[moment][i];
      blended[moment] = static_cast<Sum>(old + momentum * (unbiased - old));
    }
    // No later batch could make them finite again.
    const bool moves = counts && is_finite(blended[0]) && is_finite(blended[1]);
    for (int moment = 0; moment < 2; ++moment)
      after[moment][i] = moves ? blended[moment] : before[moment][i];
    if (i == 0 && batches_after) *batches_after = *batches_before + counts;
  }
};

}  // namespace detail

template <FeatureRows X>
[[nodiscard]] detail::StatisticsFor<X> batch_statistics(const X& x) {
  const detail::OutputChannels<X> mean(x.device(), {detail::matrix_of(x).extent(1)});
  const detail::OutputChannels<X> variance(x.device(), mean.shape());
  detail::batch_statistics_as("batch_statistics", x, mean, variance);
  return {mean, variance};
}

template <FeatureRows X>
void batch_statistics_into(const X& x, const detail::OutputChannels<X>& mean,
                           const detail::OutputChannels<X>& variance) {
  detail::batch_statistics_as("batch_statistics_into", x, mean, variance);
}

/// Moves `mean` and `variance` in place towards the `statistics` of `x`, by the share `momentum`,
/// with the unbiased variance as in PyTorch. A batch of under two rows leaves them alone, and so
/// does a channel that is not finite.
template <FeatureRows X>
void update_running_statistics(const X& x, const detail::StatisticsFor<X>& statistics,
                               double momentum, const detail::OutputChannels<X>& mean,
                               const detail::OutputChannels<X>& variance) {
  constexpr std::string_view name = "update_running_statistics";
  detail::check_momentum(name, momentum);
  detail::RowOperands operands(name, x);
  const int channels = operands.input.pitch;
  const auto batch = detail::read_statistics(operands, statistics, channels);
  auto* const means = operands.write("the running mean is", mean, {channels}).data;
  auto* const variances = operands.write("the running variance is", variance, {channels}).data;
  detail::run_each(
      x.device(), channels,
      detail::BlendStatistics<Accumulator<typename X::value_type>>{operands.rows,
                                                                   momentum,
                                                                   {batch.mean, batch.variance},
                                                                   {means, variances},
                                                                   {means, variances},
                                                                   nullptr,
                                                                   nullptr});
}

}  // namespace spvox
