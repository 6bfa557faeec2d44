// Pools rows that are sorted into segments: the samples of a batch, or the members of wide windows.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/segments.hpp"

namespace spvox {

/// What pooling keeps of the active rows that it sees. A maximum is NaN if one of them is.
enum class Reduction : std::uint8_t {
  max,
  /// `max(0, largest)`, as spconv's `ConvAlgo.Native` gives it.
  clamped_max,
  mean,
  sum,
};

namespace detail {

inline bool adds_up(Reduction reduction) { return reduction >= Reduction::mean; }

template <class Sum>
Maximizing<Sum> maximizing(Reduction reduction) {
  return reduction == Reduction::clamped_max ? Maximizing<Sum>{0} : Maximizing<Sum>{};
}

template <class T, class Device>
void pool_samples(const Device& device, const Segments& samples, Matrix<const T> input,
                  Reduction reduction, Matrix<T> output) {
  if (adds_up(reduction)) {
    reduce_segments(device, samples, input, Summing<Accumulator<T>>{reduction == Reduction::mean},
                    output);
  } else {
    reduce_segments(device, samples, input, maximizing<Accumulator<T>>(reduction), output);
  }
}

/// A reader whose row `r` is the row of `samples` for the sample of `r`, or zeros if that is -1.
template <class T>
struct OfSample {
  Matrix<const std::int32_t> indices;
  Matrix<const T> samples;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<T, N> load(std::int64_t row,
                                                               int channel) const {
    const int sample = indices.data[row * indices.pitch];
    return sample < 0 ? Pack<T, N>{} : samples.template load<N>(sample, channel);
  }
};

/// A reader: minus the number of each row that holds its sample's maximum, and else a lower number.
/// Its own maximum then names the first such row.
template <class T>
struct MaximalRows {
  static constexpr std::int32_t none = -max_rows;

  Matrix<const T> input;
  OfSample<T> largest;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<std::int32_t, N> load(std::int64_t row,
                                                                          int channel) const {
    const auto values = load_as<Accumulator<T>, N>(input, row, channel);
    const auto best = load_as<Accumulator<T>, N>(largest, row, channel);
    Pack<std::int32_t, N> marks;
    for (int i = 0; i < N; ++i)
      marks[i] = choose(attains(values[i], best[i]), -static_cast<std::int32_t>(row), none);
    return marks;
  }
};

template <class T>
struct AtMaximalRows {
  OfSample<std::int32_t> first;
  OfSample<T> gradient;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Accumulator<T>, N> load(std::int64_t row,
                                                                            int channel) const {
    const auto marks = first.template load<N>(row, channel);
    auto values = load_as<Accumulator<T>, N>(gradient, row, channel);
    for (int i = 0; i < N; ++i) values[i] = choose(marks[i] == -row, values[i], Accumulator<T>{0});
    return values;
  }
};

template <class T>
struct SharedBySample {
  OfSample<T> gradient;
  const std::int32_t* starts;  // null for a sum, whose rows each get the whole

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Accumulator<T>, N> load(std::int64_t row,
                                                                            int channel) const {
    const int sample = gradient.indices.data[row * gradient.indices.pitch];
    auto values = load_as<Accumulator<T>, N>(gradient, row, channel);
    if (starts && sample >= 0)
      Summing<Accumulator<T>>{.mean = true}.finish(values, starts[sample + 1] - starts[sample]);
    return values;
  }
};

template <class T, class Device>
void unpool_samples(const Device& device, const Segments& samples, Matrix<const T> input,
                    const OfSample<T>& gradient, Reduction reduction, Matrix<T> target) {
  const int channels = input.pitch;
  if (adds_up(reduction)) {
    const SharedBySample<T> shares{gradient,
                                   reduction == Reduction::mean ? samples.starts : nullptr};
    return write_rows(device, samples.rows, channels, shares, target);
  }
  const Tensor<T, 2, Device> largest(device, {samples.count, channels});
  const Tensor<std::int32_t, 2, Device> first(device, largest.shape());
  pool_samples<T>(device, samples, input, reduction, {largest.data(), channels});
  reduce_segments(
      device, samples, MaximalRows<T>{input, {gradient.indices, {largest.data(), channels}}},
      Maximizing<std::int32_t>{MaximalRows<T>::none}, Matrix<std::int32_t>{first.data(), channels});
  write_rows(device, samples.rows, channels,
             AtMaximalRows<T>{{gradient.indices, {first.data(), channels}}, gradient}, target);
}

}  // namespace detail
}  // namespace spvox
