// The gradients of the pooling layers. Each input row gathers from the outputs that read it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/backward/convolution.hpp"
#include "spvox/nn/pooling.hpp"

namespace spvox {
namespace detail {

/// Whether `value` is the maximum that `maximum` found.
template <class Sum>
SPVOX_HOST_DEVICE SPVOX_INLINE bool attains(Sum value, Sum largest) {
  return (value == largest) | is_nan(value);
}

/// A source: the first tap of each window that holds its maximum, or -1 if that is the clamp's
/// zero.
template <class T>
struct WinningTaps {
  using Sum = Accumulator<T>;

  Matrix<const std::int32_t> neighbors;
  Matrix<const T> input;
  Sum floor;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<std::int32_t, N> load(std::int64_t row,
                                                                          int channel) const {
    auto best = repeated<Sum, N>(floor);
    auto winners = repeated<std::int32_t, N>(-1);
    for (int tap = neighbors.pitch - 1; tap >= 0; --tap) {
      const int source = neighbors.data[row * neighbors.pitch + tap];
      if (source < 0) continue;
      const auto values = load_as<Sum, N>(input, source, channel);
      for (int i = 0; i < N; ++i) {
        best[i] = maximum(best[i], values[i]);
        winners[i] = choose(attains(values[i], best[i]), tap, winners[i]);
      }
    }
    return winners;
  }
};

/// A source: for each input, the gradients of the windows that it won.
template <class T>
struct WonGradients {
  using Sum = Accumulator<T>;

  Matrix<const std::int32_t> readers;  // [input rows, taps]
  Matrix<const std::int32_t> winners;
  Matrix<const T> gradient;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    Pack<Sum, N> sums{};
    for (int tap = 0; tap < readers.pitch; ++tap) {
      const int output = readers.data[row * readers.pitch + tap];
      if (output < 0) continue;
      const auto won = winners.template load<N>(output, channel);
      const auto values = load_as<Sum, N>(gradient, output, channel);
      for (int i = 0; i < N; ++i) sums[i] += choose(won[i] == tap, values[i], Sum{0});
    }
    return sums;
  }
};

/// A source: one over the active inputs of each window.
template <class Sum>
struct WindowShares {
  Matrix<const std::int32_t> neighbors;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int /*channel*/) const {
    int count = 0;
    for (int tap = 0; tap < neighbors.pitch; ++tap)
      count += neighbors.data[row * neighbors.pitch + tap] >= 0;
    return repeated<Sum, N>(1 / static_cast<Sum>(count));
  }
};

/// A source whose row `r` is the row of `source` for the sample of `r`.
template <class T>
struct OfSample {
  Matrix<const std::int32_t> indices;
  Matrix<const T> source;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<T, N> load(std::int64_t row,
                                                               int channel) const {
    return source.template load<N>(indices.data[row * indices.pitch], channel);
  }
};

/// A source: minus the number of each row that holds its sample's maximum, and else a lower number.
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
  const std::int32_t* starts;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Accumulator<T>, N> load(std::int64_t row,
                                                                            int channel) const {
    const int sample = gradient.indices.data[row * gradient.indices.pitch];
    auto values = load_as<Accumulator<T>, N>(gradient, row, channel);
    Summing<Accumulator<T>>{.mean = true}.finish(values, starts[sample + 1] - starts[sample]);
    return values;
  }
};

}  // namespace detail

/// Max pooling sends a window's gradient to its first maximum in the order of the taps.
template <template <int> class Options, int Dim, class T, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    const Pooling<Options, Dim>& layer, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  using Sum = Accumulator<T>;
  const auto geometry = detail::geometry_of(layer.options());
  const Device& device = x.device();
  const int channels = x.channels();
  const int taps = geometry.window.taps();
  detail::RowOperands operands(geometry.name, x);
  const auto values = operands.read("the gradient is", gradient);
  const IndicePairs<Dim, Device> pairs = layer.pairs(x.coordinates());
  const detail::Rows outputs = detail::rows_of(pairs.output());
  detail::require_gradient_shape(operands, gradient, {outputs.capacity, channels});
  const auto neighbors = pairs.neighbors();
  const auto reversed = detail::backward_table(geometry, x.coordinates(), pairs);

  if constexpr (std::is_same_v<Options<Dim>, SparseMaxPoolOptions<Dim>>) {
    const Sum floor = detail::reducer_of<Sum>(layer.options()).floor;
    const auto winners = detail::tabulate<std::int32_t, T>(
        device, outputs, channels,
        detail::WinningTaps<T>{{neighbors.data(), taps}, operands.input, floor});
    const auto readers =
        detail::Access::make<IndicePairs<Dim, Device>>(reversed, x.coordinates()).neighbors();
    return detail::tabulate<T>(
        device, operands.rows, channels,
        detail::WonGradients<T>{{readers.data(), taps}, {winners.data(), channels}, values});
  } else {
    const auto shares =
        detail::tabulate<T>(device, outputs, channels,
                            detail::zip<Sum>(detail::Times{}, values,
                                             detail::WindowShares<Sum>{{neighbors.data(), taps}}));
    Tensor<T, 2, Device> result(device, x.features().shape());
    const detail::ConvProblem<T, Device> problem{reversed.get(),
                                                 {shares.data(), channels},
                                                 outputs,
                                                 operands.rows,
                                                 {.channels = channels, .output = result.data()}};
    reduce_windows(device, problem, detail::Summing<Sum>{});
    return result;
  }
}

/// A sample's gradient goes to the first of its rows that holds the maximum.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    SparseGlobalMaxPool layer, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  const int channels = x.channels();
  detail::RowOperands operands("SparseGlobalMaxPool", x);
  const auto values = detail::read_gradient(operands, gradient, {x.batch_size(), channels});
  const detail::Matrix<const std::int32_t> indices{x.indices().data(), 1 + Dim};
  const auto largest = layer(x);
  const detail::Samples samples(operands.operation(), detail::sites_of(x.coordinates()));
  const auto first = detail::reduce_segments<std::int32_t>(
      x.device(), samples.segments(), channels,
      detail::MaximalRows<T>{operands.input, {indices, {largest.data(), channels}}},
      detail::Maximizing<std::int32_t>{detail::MaximalRows<T>::none});
  return detail::tabulate<T>(
      x.device(), operands.rows, channels,
      detail::AtMaximalRows<T>{{indices, {first.data(), channels}}, {indices, values}});
}

template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    SparseGlobalAvgPool /*layer*/, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  detail::Operands<Device> operands("SparseGlobalAvgPool", x.device());
  const auto values = detail::read_gradient(operands, gradient, {x.batch_size(), x.channels()});
  const detail::Samples samples(operands.operation(), detail::sites_of(x.coordinates()));
  return detail::tabulate<T>(x.device(), detail::rows_of(x.coordinates()), x.channels(),
                             detail::SharedBySample<T>{{{x.indices().data(), 1 + Dim}, values},
                                                       samples.segments().starts});
}

}  // namespace spvox
