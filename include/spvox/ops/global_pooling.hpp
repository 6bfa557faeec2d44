// Pooling over each sample of a batch, and its gradient.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/kernel/segments.hpp"
#include "spvox/ops/pooling.hpp"

namespace spvox {
namespace detail {

/// Keys have the batch index highest, so a sample's rows are neighbours in key order.
template <int Dim, class Device>
OwnedSegments segments_of_samples(std::string_view operation, const CellSet<Dim, Device>& cells) {
  const int samples = checked_rows(operation, cells.grid.batch_size, "samples");
  return cells.grid.with_key_type([&]<class Key>(Key) {
    return segments_of_keys(cells.device(), cells.template keys_as<Key>(), cells.order,
                            cells.rows.view(), samples, static_cast<Key>(volume(cells.grid.shape)));
  });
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
    if (starts)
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

template <class T, int Dim, class Device>
void global_pool_as(std::string_view operation, const SparseTensor<T, Dim, Device>& x,
                    Reduction reduction, const Tensor<T, 2, Device>& output) {
  RowOperands operands(operation, x);
  const auto target = operands.write("the output is", output, {x.batch_size(), x.channels()});
  pool_samples(x.device(), segments_of_samples(operation, cell_set_of(x.coordinates())),
               operands.input, reduction, target);
}

template <class T, int Dim, class Device>
void global_pool_backward_as(std::string_view operation, const SparseTensor<T, Dim, Device>& x,
                             Reduction reduction, const Tensor<const T, 2, Device>& gradient,
                             const Tensor<T, 2, Device>& input_gradient) {
  RowOperands operands(operation, x);
  const auto values = read_gradient(operands, gradient, {x.batch_size(), x.channels()});
  const auto target = operands.write("the input's gradient is", input_gradient, operands.shape());
  unpool_samples<T>(x.device(), segments_of_samples(operation, cell_set_of(x.coordinates())),
                    operands.input, {index_matrix(x.coordinates()), values}, reduction, target);
}

}  // namespace detail

/// `[batch_size, channels]`: the `reduction` of each sample's rows, or zeros if it has none.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> global_pool(const SparseTensor<T, Dim, Device>& x,
                                               Reduction reduction) {
  detail::checked_rows("global_pool", x.batch_size(), "samples");
  Tensor<T, 2, Device> output(x.device(), {x.batch_size(), x.channels()});
  detail::global_pool_as("global_pool", x, reduction, output);
  return output;
}

template <class T, int Dim, class Device>
void global_pool_into(const SparseTensor<T, Dim, Device>& x, Reduction reduction,
                      const detail::OutputRows<SparseTensor<T, Dim, Device>>& output) {
  detail::global_pool_as("global_pool_into", x, reduction, output);
}

/// The input's gradient. That of a maximum goes to the first of the sample's rows that holds it.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> global_pool_backward(
    const SparseTensor<T, Dim, Device>& x, Reduction reduction,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  auto result = detail::allocate_like(x);
  detail::global_pool_backward_as("global_pool_backward", x, reduction, gradient, result);
  return result;
}

template <class T, int Dim, class Device>
void global_pool_backward_into(
    const SparseTensor<T, Dim, Device>& x, Reduction reduction,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    const detail::OutputRows<SparseTensor<T, Dim, Device>>& input_gradient) {
  detail::global_pool_backward_as("global_pool_backward_into", x, reduction, gradient,
                                  input_gradient);
}

template <class X, class Sum>
[[nodiscard]] auto global_pool(const Tracked<X, Sum>& x, Reduction reduction) {
  return detail::derive_from(x, spvox::global_pool(x.value(), reduction),
                             [input = x.value(), reduction](const auto& gradient) {
                               return global_pool_backward(input, reduction, gradient);
                             });
}

}  // namespace spvox
