// The kernels of pooling over indice pairs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "spvox/detail/ops/paired_rows.hpp"
#include "spvox/ops/samples/segment_pooling.hpp"

namespace spvox::detail {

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
  if (rows.members)
    return member_gradient(device, *rows.members, rows, input, gradient, reduction, target);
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

}  // namespace spvox::detail
