// Builds a sparse tensor from rows whose cells may repeat.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "spvox/kernel/segments.hpp"
#include "spvox/kernel/select.hpp"
#include "spvox/ops/find_rows.hpp"

namespace spvox {

/// What a cell keeps of its rows.
enum class Merge : std::uint8_t { sum, mean, first };

namespace detail {

template <class Key>
struct StartsCell {
  const Key* keys;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t i) const {
    return i == 0 || keys[i] != keys[i - 1];
  }
};

struct RowsOfCell {
  const std::int32_t* starts;
  int cells;
  int rows;
  bool first_only;

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int cell) const {
    const int begin = starts[cell];
    const int next = cell + 1 < cells ? starts[cell + 1] : rows;
    const int count = first_only ? 1 : next - begin;
    return {begin, begin + count, count};
  }
};

template <int Dim, class Device>
struct MergedCells {
  CellSet<Dim, Device> distinct;
  Buffer<std::int32_t> order;  // the given rows, by cell
  Selection starts;            // where each cell starts in that order
};

/// Waits twice.
template <int Dim, class Device>
MergedCells<Dim, Device> merge_cells(std::string_view operation, const Device& device,
                                     const Tensor<const std::int32_t, 2, Device>& indices,
                                     const Grid<Dim>& grid) {
  const auto all = cells_from_indices(operation, device, indices, grid, Repeats::allowed);
  return grid.with_key_type([&]<class Key>(Key) {
    const Key* keys = all.template keys_as<Key>();
    const auto starts =
        select_where(operation, device, all.rows.capacity, StartsCell<Key>{keys}, {});
    const SortedKeys<Key> distinct{pick(device, starts, keys), starts.rows};
    return MergedCells<Dim, Device>{cells_from_keys(device, grid, distinct), all.order, starts};
  });
}

template <class T, class Device>
Tensor<T, 2, Device> merge_rows(const Device& device, Matrix<const T> input, int rows,
                                const std::int32_t* order, const Selection& starts, Merge merge) {
  using Reducer = Summing<Accumulator<T>>;
  const ReducedSpans<Matrix<const T>, Reducer, RowsOfCell> merged{
      input,
      order,
      Reducer{merge == Merge::mean},
      {starts.positions.get(), starts.rows.capacity, rows, merge == Merge::first}};
  return tabulate<T>(device, starts.rows.view(), input.pitch, merged);
}

/// A reader: the share of each row in its merged row.
template <class Sum>
struct MergeShares {
  Segments merged_from;
  const std::int32_t* merged_rows;
  Merge merge;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int /*channel*/) const {
    const int merged = merged_rows[row];
    if (merged < 0) return {};
    const int begin = merged_from.starts[merged];
    if (merge == Merge::first) return repeated<Sum, N>(merged_from.order[begin] == row);
    return repeated<Sum, N>(
        merge == Merge::sum ? 1 : 1 / static_cast<Sum>(merged_from.starts[merged + 1] - begin));
  }
};

/// `gradient` names the merged row of each of `rows`.
template <class T, class Device>
Tensor<T, 2, Device> unmerge_rows(const Device& device, int rows, const Gathered<T>& gradient,
                                  Merge merge) {
  using Sum = Accumulator<T>;
  const OwnedSegments merged_from =
      segments_of_indices(device, gradient.indices, rows, gradient.table_rows.capacity);
  return tabulate<T>(
      device, {rows}, gradient.table.pitch,
      zip<Sum>(Times{}, gradient, MergeShares<Sum>{merged_from, gradient.indices, merge}));
}

}  // namespace detail

/// As the constructor of `SparseTensor`, but rows in one cell become one row, taken in their input
/// order. Rows come out sorted; `find_rows` maps the input's to them. Waits twice. For a shape
/// in braces, name the dimension: `merge_duplicates<3>`.
template <int Dim, class U, class Device, class Index, class Other>
[[nodiscard]] SparseTensor<std::remove_const_t<U>, Dim, Device> merge_duplicates(
    const Tensor<U, 2, Device>& features, const Tensor<Index, 2, Other>& indices,
    const Extents<Dim>& shape, int batch_size, Merge merge) {
  if constexpr (detail::require_same_device<Device, Other> && detail::require_index_type<Index>) {
    using T = std::remove_const_t<U>;
    constexpr std::string_view name = "merge_duplicates";
    detail::RowOperands operands(name, features);
    operands.add("the indices are", indices.device());
    const int rows = operands.rows.capacity;
    detail::checked_channels(name, "channels", operands.input.pitch);
    if (indices.extent(0) != rows) {
      detail::fail(name, "features need one row for each of the ", indices.extent(0),
                   " rows of indices, got the shape ", features.shape());
    }
    const Device& device = features.device();
    const auto grid = detail::Grid<Dim>::checked(name, batch_size, shape);
    auto cells = detail::merge_cells<Dim, Device>(name, device, indices, grid);
    const auto merged =
        detail::merge_rows(device, operands.input, rows, cells.order.get(), cells.starts, merge);
    return SparseTensor<T, Dim, Device>(merged,
                                        detail::coordinates_of(name, std::move(cells.distinct)));
  }
}

/// That of the features which had these `indices`. `merged` are the result's coordinates.
template <class Index, class Other, int Dim, class Device, class U, class Third>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> merge_duplicates_backward(
    const Tensor<Index, 2, Other>& indices, const Coordinates<Dim, Device>& merged, Merge merge,
    const Tensor<U, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    using T = std::remove_const_t<U>;
    const Device& device = merged.device();
    const detail::Rows rows = detail::rows_of(merged);
    detail::Operands<Device> operands("merge_duplicates", device);
    const auto values =
        detail::read_gradient(operands, gradient, {rows.capacity, gradient.extent(1)});
    const auto found = detail::find_cells(operands, merged, indices);
    return detail::unmerge_rows<T>(device, static_cast<int>(found.size()),
                                   {values, rows, found.data()}, merge);
  }
}

template <int Dim, class X, class Sum, class Indices>
[[nodiscard]] auto merge_duplicates(const Tracked<X, Sum>& features, const Indices& indices,
                                    const Extents<Dim>& shape, int batch_size, Merge merge) {
  const auto y = spvox::merge_duplicates(features.value(), indices, shape, batch_size, merge);
  return detail::derive_from(features, y,
                             [indices, merged = y.coordinates(), merge](const auto& gradient) {
                               return merge_duplicates_backward(indices, merged, merge, gradient);
                             });
}

}  // namespace spvox
