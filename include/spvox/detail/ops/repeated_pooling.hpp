// Pooling whose windows see every row of a cell. Each cell is reduced first.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/ops/pool_windows.hpp"
#include "spvox/detail/ops/repeated_rows.hpp"

namespace spvox::detail {

template <class Sum>
struct CountRows {
  const std::int32_t* starts;
  Sum* counts;

  SPVOX_HOST_DEVICE void operator()(std::int64_t cell) const {
    counts[cell] = static_cast<Sum>(starts ? starts[cell + 1] - starts[cell] : 1);
  }
};

/// For a mean, the rows in each window. Otherwise null.
template <class Sum, class Device>
Buffer<Sum> window_divisors(const Device& device, const PairedRows<Device>& rows,
                            Reduction reduction) {
  if (reduction != Reduction::mean) return nullptr;
  const auto of_cells = allocate<Sum>(device, rows.inputs.capacity);
  auto of_windows = allocate<Sum>(device, rows.outputs.capacity);
  const auto* starts = rows.repeated_input ? rows_by_cell(*rows.repeated_input).starts : nullptr;
  for_each(device, rows.inputs.capacity, CountRows<Sum>{starts, of_cells.get()});
  pool_rows<Sum>(device, rows, {of_cells.get(), 1}, Reduction::sum, of_windows.get());
  return of_windows;
}

/// A reader: each row over its divisor, if there are any and it is not 0.
template <class T>
struct Divided {
  using Sum = Accumulator<T>;

  Matrix<const T> values;
  const Sum* divisors;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const Sum divisor = divisors ? greater(divisors[row], Sum{1}) : 1;
    auto run = load_as<Sum, N>(values, row, channel);
    for (int i = 0; i < N; ++i) run[i] /= divisor;
    return run;
  }
};

template <class T, class Device>
Tensor<T, 2, Device> largest_by_cell(const Device& device, const CellSet<Device>& repeated,
                                     Matrix<const T> input) {
  const Segments cells = rows_by_cell(repeated);
  Tensor<T, 2, Device> largest(device, {cells.count, input.pitch});
  pool_samples<T>(device, cells, input, Reduction::max, {largest.data(), input.pitch});
  return largest;
}

/// As `pool_rows`, where `rows` has repeats.
template <class T, class Device>
void pool_repeats(const Device& device, const PairedRows<Device>& rows, Matrix<const T> input,
                  Reduction reduction, T* output) {
  using Sum = Accumulator<T>;
  const int channels = input.pitch;
  const std::int64_t size = std::int64_t{rows.outputs.capacity} * channels;
  const auto of_cells = allocate<T>(device, rows.repeated_output ? size : 0);
  T* pooled = rows.repeated_output ? of_cells.get() : output;
  if (!rows.repeated_input) {
    pool_rows(device, rows, input, reduction, pooled);
  } else if (!adds_up(reduction)) {
    const auto largest = largest_by_cell(device, *rows.repeated_input, input);
    pool_rows<T>(device, rows, {largest.data(), channels}, reduction, pooled);
  } else {  // a cell's sum may be beyond a narrow type where the mean is not
    const auto cells = sum_by_cell<Sum>(device, *rows.repeated_input, input);
    const auto sums = allocate<Sum>(device, size);
    const auto divisors = window_divisors<Sum>(device, rows, reduction);
    pool_rows<Sum>(device, rows, {cells.data(), channels}, Reduction::sum, sums.get());
    write_rows(device, rows.outputs, channels, Divided<Sum>{{sums.get(), channels}, divisors.get()},
               Matrix<T>{pooled, channels});
  }
  if (!rows.repeated_output) return;
  spread_cells(device, *rows.repeated_output, SpreadCells<T>{{pooled, channels}},
               Epilogue<T>{.channels = channels, .output = output});
}

/// As `pool_gradient`. That of a cell's maximum goes to its first row that holds it.
template <class T, class Device>
void pool_repeats_gradient(const Device& device, const PairedRows<Device>& rows,
                           const PairTable<Device>* reversed, Matrix<const T> input,
                           Matrix<const T> gradient, Reduction reduction, Matrix<T> target) {
  const int channels = input.pitch;
  const CellSums<T, Device> sums(device, rows.repeated_output, gradient);
  if (!rows.repeated_input)
    return pool_gradient(device, rows, reversed, input, sums.matrix, reduction, target);
  const CellSet<Device>& repeated = *rows.repeated_input;
  const Tensor<T, 2, Device> of_cells(device, {rows.inputs.capacity, channels});
  if (adds_up(reduction)) {
    const auto divisors = window_divisors<Accumulator<T>>(device, rows, reduction);
    const auto shares =
        tabulate<T>(device, rows.outputs, channels, Divided<T>{sums.matrix, divisors.get()});
    reduction = Reduction::sum;
    pool_gradient<T>(device, rows, reversed, input, {shares.data(), channels}, reduction,
                     {of_cells.data(), channels});
  } else {
    const auto largest = largest_by_cell(device, repeated, input);
    pool_gradient<T>(device, rows, reversed, {largest.data(), channels}, sums.matrix, reduction,
                     {of_cells.data(), channels});
    reduction = Reduction::max;
  }
  const OfSample<T> own{{repeated.repeats.value().cell_of_row.get(), 1},
                        {of_cells.data(), channels}};
  unpool_samples<T>(device, rows_by_cell(repeated), input, own, reduction, target);
}

}  // namespace spvox::detail
