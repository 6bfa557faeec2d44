// The statistics that a batch norm takes from a batch, and those that it keeps.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/column_totals.hpp"
#include "spvox/detail/kernel/tabulate.hpp"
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

/// What a norm in training works out from a channel's statistics, as soon as it has them.
template <class Sum>
struct TrainNorm {
  FoldBatchNorm<Sum> fold_batch;
  BlendStatistics<Sum> blend;
  FoldBatchNorm<Sum> fold_running;
};

/// Columns whose totals are the mean, and the sum of the squared distances from it.
template <class T>
struct Moments {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Sum* mean;
  Sum* variance;
  TrainNorm<Sum> training{};  // or nulls

  /// Sums the distances from its first row, so that a large mean cancels no digits.
  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Totals<Sum, N> over(int first, int end, int step,
                                                                   int channel) const {
    Totals<Sum, N> totals{};
    if (first >= end) return totals;
    totals.rows = ceil_div(end - first, step);
    const auto origin = load_as<Sum, N>(input, first, channel);
    SPVOX_UNROLL_LOADS
    for (int turn = 0; turn < totals.rows; ++turn) {
      const auto values = load_as<Sum, N>(input, first + turn * step, channel);
      for (int i = 0; i < N; ++i) {
        const Sum distance = values[i] - origin[i];
        totals.first[i] += distance;
        totals.second[i] += distance * distance;
      }
    }
    const Sum share = 1 / static_cast<Sum>(totals.rows);
    for (int i = 0; i < N; ++i) {
      const Sum offset = totals.first[i] * share;
      const Sum squares = totals.second[i] - totals.first[i] * offset;
      totals.first[i] = origin[i] + offset;
      totals.second[i] = choose(squares < 0, Sum{0}, squares);
    }
    return totals;
  }

  /// The update of Chan, Golub and LeVeque.
  template <int N>
  SPVOX_HOST_DEVICE static SPVOX_INLINE void merge(Totals<Sum, N>& earlier,
                                                   const Totals<Sum, N>& later) {
    if (later.rows == 0) return;
    const Sum share = static_cast<Sum>(later.rows) /
                      (static_cast<Sum>(earlier.rows) + static_cast<Sum>(later.rows));
    const Sum weight = share * static_cast<Sum>(earlier.rows);
    for (int i = 0; i < N; ++i) {
      const Sum distance = later.first[i] - earlier.first[i];
      earlier.first[i] += distance * share;
      earlier.second[i] += later.second[i] + distance * (distance * weight);
    }
    earlier.rows += later.rows;
  }

  SPVOX_HOST_DEVICE void finish(int channel, const Totals<Sum, 1>& totals) const {
    mean[channel] = totals.first[0];
    variance[channel] = totals.second[0] / static_cast<Sum>(greater(totals.rows, 1));
    if (!training.fold_batch.scale) return;
    training.fold_batch(channel);
    training.blend(channel);
    training.fold_running(channel);
  }
};

template <class T, class Device>
void channel_moments(const Device& device, Rows rows, const Moments<T>& moments) {
  reduce_columns<T>(device, rows, moments.input.pitch, moments);
}

template <class X>
void batch_statistics_as(std::string_view operation, const X& x, const OutputChannels<X>& mean,
                         const OutputChannels<X>& variance) {
  RowOperands operands(operation, x);
  const int channels = operands.input.pitch;
  channel_moments(operands.device(), operands.rows,
                  Moments<typename X::value_type>{
                      operands.input, operands.write("the mean is", mean, {channels}).data,
                      operands.write("the variance is", variance, {channels}).data});
}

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
