// Between rows that share cells and those cells, on which an operator with a window runs.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/kernel/segments.hpp"

namespace spvox::detail {

/// The rows of each distinct cell.
template <class Device>
Segments rows_by_cell(const CellSet<Device>& repeated) {
  const RepeatedRows<Device>& repeats = repeated.repeats.value();
  return {repeated.rows.view(), repeats.cells->rows.capacity, repeats.starts.get(),
          repeated.order.get()};
}

struct SegmentSpans {
  const std::int32_t* starts;

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int segment) const {
    return {starts[segment], starts[segment + 1], 1};
  }
};

template <class Result, class T, class Device>
Tensor<Result, 2, Device> sum_by_cell(const Device& device, const CellSet<Device>& repeated,
                                      Matrix<const T> values) {
  const Segments cells = rows_by_cell(repeated);
  const ReducedSpans<Matrix<const T>, Summing<Accumulator<T>>, SegmentSpans> sums{
      values, cells.order, {}, {cells.starts}};
  return tabulate<Result>(device, {cells.count}, values.pitch, sums);
}

/// Those sums, or with no `repeated` rows the values themselves.
template <class T, class Device>
struct CellSums {
  std::optional<Tensor<T, 2, Device>> owned;
  Matrix<const T> matrix;

  CellSums(const Device& device, const CellSet<Device>* repeated, Matrix<const T> values)
      : matrix(values) {
    if (repeated) matrix.data = owned.emplace(sum_by_cell<T>(device, *repeated, values)).data();
  }
};

/// A reader: `factor` times the row of its cell, and its `own` row if there is any.
template <class T>
struct SpreadCells {
  using Sum = Accumulator<T>;

  Matrix<const T> cells;
  Sum factor = 1;
  Matrix<const T> own{};
  const std::int32_t* cell_of_row = nullptr;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const auto shared = load_as<Sum, N>(cells, cell_of_row[row], channel);
    auto values = own.data ? load_as<Sum, N>(own, row, channel) : Pack<Sum, N>{};
    for (int i = 0; i < N; ++i) values[i] += factor * shared[i];
    return values;
  }
};

template <class T, class Device>
void spread_cells(const Device& device, const CellSet<Device>& repeated, SpreadCells<T> reader,
                  const Epilogue<T>& epilogue) {
  reader.cell_of_row = repeated.repeats.value().cell_of_row.get();
  for_each_run<T>(device, repeated.rows.view(), epilogue.channels, Transfer{reader, epilogue});
}

}  // namespace spvox::detail
