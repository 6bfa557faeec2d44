// Pooling over indice pairs, and its gradient. The input is as that of `convolve`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "spvox/detail/ops/paired_rows.hpp"
#include "spvox/ops/samples/segment_pooling.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {

namespace detail {

/// A sparse tensor, which may be tracked.
template <class X>
concept OnCoordinates = PlainOrTracked<X> && requires(const X& x) { x.coordinates(); };

/// The members of wide windows, each with a copy of its input's row.
template <class T, class Device>
struct MemberRows {
  Tensor<T, 2, Device> values;
  OwnedSegments by_output;

  MemberRows(const Device& device, const WindowMembers& members, const PairedRows<Device>& rows,
             Matrix<const T> input)
      : values(take_rows<T>(device, {members.count},
                            Gathered<T>{input, rows.inputs, members.inputs.get()})),
        by_output(segments_of_indices(device, members.outputs.get(), members.count,
                                      rows.outputs.capacity)) {}
};

template <class T, class Device>
void pool_rows(const Device& device, const PairedRows<Device>& rows, Matrix<const T> input,
               Reduction reduction, T* output) {
  if (rows.members) {
    if (rows.outputs.capacity == 0) return;
    const MemberRows<T, Device> taken(device, *rows.members, rows, input);
    return pool_samples<T>(device, taken.by_output, {taken.values.data(), input.pitch}, reduction,
                           {output, input.pitch});
  }
  const ConvProblem<TypesOf<T>, Device> problem{
      rows.table, input, rows.inputs, rows.outputs, {.channels = input.pitch, .output = output}};
  if (adds_up(reduction)) {
    reduce_windows(device, problem, Summing<Accumulator<T>>{reduction == Reduction::mean});
  } else {
    reduce_windows(device, problem, maximizing<Accumulator<T>>(reduction));
  }
}

/// A reader: the first tap of each window that holds its maximum, or -1 if that is the clamp's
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
      const int input_row = neighbors.data[row * neighbors.pitch + tap];
      if (input_row < 0) continue;
      const auto values = load_as<Sum, N>(input, input_row, channel);
      for (int i = 0; i < N; ++i) {
        best[i] = maximum(best[i], values[i]);
        winners[i] = choose(attains(values[i], best[i]), tap, winners[i]);
      }
    }
    return winners;
  }
};

/// A reader: for each input, the gradients of the windows that it won.
template <class T>
struct WonGradients {
  using Sum = Accumulator<T>;

  Matrix<const std::int32_t> windows;  // [input rows, taps]
  Matrix<const std::int32_t> winners;
  Matrix<const T> gradient;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    Pack<Sum, N> sums{};
    for (int tap = 0; tap < windows.pitch; ++tap) {
      const int output = windows.data[row * windows.pitch + tap];
      if (output < 0) continue;
      const auto won = winners.template load<N>(output, channel);
      const auto values = load_as<Sum, N>(gradient, output, channel);
      for (int i = 0; i < N; ++i) sums[i] += choose(won[i] == tap, values[i], Sum{0});
    }
    return sums;
  }
};

/// A reader: one over the active inputs of each window.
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

template <class T, class Device>
void member_gradient(const Device& device, const WindowMembers& members,
                     const PairedRows<Device>& rows, Matrix<const T> input,
                     Matrix<const T> gradient, Reduction reduction, Matrix<T> target) {
  if (members.count == 0 || rows.outputs.capacity == 0 || rows.inputs.capacity == 0) {
    const std::size_t values = static_cast<std::size_t>(rows.inputs.capacity) * target.pitch;
    if (values > 0) fill_bytes(device, target.data, 0, values * sizeof(T));
    return;
  }
  const MemberRows<T, Device> taken(device, members, rows, input);
  const Tensor<T, 2, Device> shares(device, taken.values.shape());
  unpool_samples<T>(device, taken.by_output, {taken.values.data(), input.pitch},
                    {{members.outputs.get(), 1}, gradient}, reduction,
                    {shares.data(), input.pitch});
  pool_samples<T>(
      device,
      segments_of_indices(device, members.inputs.get(), members.count, rows.inputs.capacity),
      {shares.data(), input.pitch}, Reduction::sum, target);
}

/// Each input row gathers from the outputs that read it.
template <class T, class Device>
void pool_gradient(const Device& device, const PairedRows<Device>& rows,
                   const PairTable<Device>* reversed, Matrix<const T> input,
                   Matrix<const T> gradient, Reduction reduction, Matrix<T> target) {
  using Sum = Accumulator<T>;
  const int channels = input.pitch;
  const auto add_back = [&](Matrix<const T> shares) {
    const ConvProblem<TypesOf<T>, Device> problem{
        reversed, shares, rows.outputs, rows.inputs, {.channels = channels, .output = target.data}};
    reduce_windows(device, problem, Summing<Sum>{});
  };
  if (reduction == Reduction::sum) return add_back(gradient);
  const auto table = list_neighbors(device, rows.table, rows.outputs, rows.taps);
  const Matrix<const std::int32_t> neighbors{table.data(), rows.taps};
  if (reduction == Reduction::mean) {
    const auto shares = tabulate<T>(device, rows.outputs, channels,
                                    zip<Sum>(Times{}, gradient, WindowShares<Sum>{neighbors}));
    return add_back({shares.data(), channels});
  }
  const auto winners =
      tabulate<std::int32_t, T>(device, rows.outputs, channels,
                                WinningTaps<T>{neighbors, input, maximizing<Sum>(reduction).floor});
  const auto windows = list_neighbors(device, reversed, rows.inputs, rows.taps);
  write_rows(device, rows.inputs, channels,
             WonGradients<T>{{windows.data(), rows.taps}, {winners.data(), channels}, gradient},
             target);
}

template <class X, class Device>
void pool_as(std::string_view operation, const X& x, const Pairs<Device>& pairs,
             Reduction reduction, const OutputRows<X>& output) {
  if constexpr (require_same_device<Device, typename X::device_type>) {
    RowOperands operands(operation, x);
    const int channels = checked_channels(operation, "channels", operands.input.pitch);
    const PairedRows<Device> rows = read_pairs(operands, x, pairs, Taps::alike);
    const auto target = operands.write("the output is", output, {rows.outputs.capacity, channels});
    pool_rows(x.device(), rows, operands.input, reduction, target.data);
  }
}

template <class X, class Device>
void pool_backward_as(std::string_view operation, const X& x, const Pairs<Device>& pairs,
                      Reduction reduction, const OutputGradient<X>& gradient,
                      const OutputRows<X>& input_gradient) {
  if constexpr (require_same_device<Device, typename X::device_type>) {
    RowOperands operands(operation, x);
    const int channels = checked_channels(operation, "channels", operands.input.pitch);
    const PairedRows<Device> rows = read_pairs(operands, x, pairs, Taps::alike);
    const auto values = read_gradient(operands, gradient, {rows.outputs.capacity, channels});
    const auto target = operands.write("the input's gradient is", input_gradient, operands.shape());
    if (rows.members) {
      return member_gradient(x.device(), *rows.members, rows, operands.input, values, reduction,
                             target);
    }
    pool_gradient(x.device(), rows, read_reversed(operands, pairs), operands.input, values,
                  reduction, target);
  }
}

}  // namespace detail

/// For each output of `pairs`, the `reduction` of its inputs, or zeros if it has none.
template <FeatureRows X, int Dim, class Device>
[[nodiscard]] detail::ResultFor<X> pool(const X& x, const IndicePairs<Dim, Device>& pairs,
                                        Reduction reduction) {
  if constexpr (detail::require_same_device<Device, typename X::device_type>) {
    const detail::OutputRows<X> output(x.device(),
                                       {pairs.output().capacity(), detail::matrix_of(x).extent(1)});
    detail::pool_as("pool", x, detail::untyped(pairs), reduction, output);
    return detail::on_output(x, detail::untyped(pairs), output);
  }
}

/// Writes that result to `output`, `[pairs.output().capacity(), channels]`.
template <FeatureRows X, int Dim, class Device>
void pool_into(const X& x, const IndicePairs<Dim, Device>& pairs, Reduction reduction,
               const detail::OutputRows<X>& output) {
  detail::pool_as("pool_into", x, detail::untyped(pairs), reduction, output);
}

/// The input's gradient. That of a maximum goes to the first tap that holds it.
template <FeatureRows X, int Dim, class Device>
[[nodiscard]] detail::OutputRows<X> pool_backward(const X& x, const IndicePairs<Dim, Device>& pairs,
                                                  Reduction reduction,
                                                  const detail::OutputGradient<X>& gradient) {
  auto result = detail::allocate_like(x);
  detail::pool_backward_as("pool_backward", x, detail::untyped(pairs), reduction, gradient, result);
  return result;
}

template <FeatureRows X, int Dim, class Device>
void pool_backward_into(const X& x, const IndicePairs<Dim, Device>& pairs, Reduction reduction,
                        const detail::OutputGradient<X>& gradient,
                        const detail::OutputRows<X>& input_gradient) {
  detail::pool_backward_as("pool_backward_into", x, detail::untyped(pairs), reduction, gradient,
                           input_gradient);
}

template <class X, class Sum, int Dim, class Device>
[[nodiscard]] auto pool(const Tracked<X, Sum>& x, const IndicePairs<Dim, Device>& pairs,
                        Reduction reduction) {
  return detail::derive_from(x, spvox::pool(x.value(), pairs, reduction),
                             [input = x.value(), pairs, reduction](const auto& gradient) {
                               return pool_backward(input, pairs, reduction, gradient);
                             });
}

}  // namespace spvox
