// Builds a sparse tensor from rows whose cells may repeat.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "spvox/detail/cells/repeated_cells.hpp"
#include "spvox/detail/kernel/segments.hpp"
#include "spvox/detail/kernel/select.hpp"
#include "spvox/ops/cells/find_rows.hpp"
#include "spvox/ops/samples/global_pooling.hpp"

namespace spvox {

/// What a cell keeps of its rows.
enum class Merge : std::uint8_t { sum, mean, first, max };

namespace detail {

/// Where the rows of the last kept cell end.
template <class Key>
struct FindEnd {
  const Key* keys;
  int rows;
  const Key* distinct;
  Rows cells;
  std::int32_t* end;

  SPVOX_HOST_DEVICE void operator()(std::int64_t /*i*/) const {
    *end = cells.count() == 0 ? 0 : lower_bound<Key>(keys, rows, distinct[cells.count() - 1] + 1);
  }
};

struct RowsOfCell {
  const std::int32_t* starts;
  Rows cells;
  const std::int32_t* end;
  bool first_only;

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int cell) const {
    const int begin = starts[cell];
    const int next = cell + 1 < cells.count() ? starts[cell + 1] : *end;
    const int count = first_only ? 1 : next - begin;
    return {begin, begin + count, count};
  }
};

/// Which of the given rows each merged row takes.
struct MergedRows {
  Buffer<std::int32_t> order;  // the given rows, by cell
  Selection starts;            // where each cell starts in that order
  Buffer<std::int32_t> end;    // of the last cell
};

/// Without a capacity it waits once, and once more to reject strays.
template <class Device>
std::pair<Cells<Device>, MergedRows> merge_cells(
    std::string_view operation, const Device& device,
    const Tensor<const std::int32_t, 2, Device>& indices, const Grid& grid,
    std::optional<int> capacity, Strays strays) {
  check_capacity_option(operation, capacity);
  if (!capacity) require_no_capture(operation, device, "state its capacity");
  const int rows = checked_index_rows(operation, indices.shape(), grid.dimensions());
  const auto all = sort_indices(device, indices, grid, {rows}, Repeats::allowed, strays);
  PendingChecks bad_row;
  if (strays == Strays::rejected && capacity) {
    bad_row = PendingChecks(bad_row_check(operation, all));
  } else if (strays == Strays::rejected) {
    raise_or_defer(operation, device, bad_row_check(operation, all));
  }
  return grid.with_key_type([&]<class Key>(Key) {
    const Key* keys = all.cells.template keys_as<Key>();
    const auto starts = select_where(
        operation, device, rows, StartsCell<Key>{keys, static_cast<Key>(grid.cells())}, capacity);
    const SortedKeys<Key> distinct{pick(device, starts, keys), starts.rows};
    const auto end = allocate<std::int32_t>(device, 1);
    for_each(device, 1,
             FindEnd<Key>{keys, rows, distinct.keys.get(), starts.rows.view(), end.get()});
    return std::pair(found_cells(operation, cells_from_keys(device, grid, distinct), bad_row),
                     MergedRows{all.cells.order, starts, end});
  });
}

template <class T, class Device>
Tensor<T, 2, Device> merge_rows(const Device& device, Matrix<const T> input, const MergedRows& rows,
                                Merge merge) {
  const Rows cells = rows.starts.rows.view();
  const RowsOfCell spans{rows.starts.positions.get(), cells, rows.end.get(), merge == Merge::first};
  const auto reduce = [&]<class Reducer>(Reducer reducer) {
    return tabulate<T>(device, cells, input.pitch,
                       ReducedSpans<Matrix<const T>, Reducer, RowsOfCell>{input, rows.order.get(),
                                                                          reducer, spans});
  };
  return merge == Merge::max ? reduce(Maximizing<Accumulator<T>>{})
                             : reduce(Summing<Accumulator<T>>{merge == Merge::mean});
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

/// `grid_of()` is called once the operands have been checked.
template <int Dim, class U, class Device, class Index, class Other, class GridOf>
SparseTensor<std::remove_const_t<U>, Dim, Device> merge_on(const Tensor<U, 2, Device>& features,
                                                           const Tensor<Index, 2, Other>& indices,
                                                           const GridOf& grid_of, Merge merge,
                                                           std::optional<int> capacity) {
  if constexpr (require_same_device<Device, Other> && require_index_type<Index>) {
    constexpr std::string_view name = "merge_duplicates";
    RowOperands operands(name, features);
    operands.add("the indices are", indices.device());
    checked_channels(name, "channels", operands.input.pitch);
    if (indices.extent(0) != operands.rows.capacity) {
      fail(name, "features need one row for each of the ", indices.extent(0),
           " rows of indices, got the shape ", features.shape());
    }
    const Device& device = features.device();
    const auto [cells, merged] = merge_cells<Device>(name, device, indices, grid_of(name, indices),
                                                     capacity, Strays::rejected);
    return {merge_rows(device, operands.input, merged, merge), typed<Dim>(cells)};
  }
}

template <class X, class Sum, class Indices, class Y>
auto record_merge(const Tracked<X, Sum>& features, const Indices& indices, Merge merge,
                  const Y& y) {
  return derive_from(
      features, y,
      [input = features.value(), indices, merged = y.coordinates(), merge](const auto& gradient) {
        return merge_duplicates_backward(input, indices, merged, merge, gradient);
      });
}

}  // namespace detail

/// As the constructor of `SparseTensor`, but rows in one cell become one row, taken in their input
/// order. Rows come out sorted; `find_rows` maps the input's to them. For a shape in braces,
/// name the dimension: `merge_duplicates<3>`.
///
/// Waits twice. With a `capacity` it does not wait: it leaves out a row outside the grid, and the
/// result's `coordinates().check()` throws.
template <int Dim, class U, class Device, class Index, class Other>
[[nodiscard]] SparseTensor<std::remove_const_t<U>, Dim, Device> merge_duplicates(
    const Tensor<U, 2, Device>& features, const Tensor<Index, 2, Other>& indices,
    const Extents<Dim>& shape, int batch_size, Merge merge, std::optional<int> capacity = {}) {
  const auto stated = [&](std::string_view name, const auto& /*indices*/) {
    return detail::Grid::checked(name, batch_size, shape);
  };
  return detail::merge_on<Dim>(features, indices, stated, merge, capacity);
}

/// The same for signed cells. Waits three times.
template <int Dim, class U, class Device, class Index, class Other>
[[nodiscard]] SparseTensor<std::remove_const_t<U>, Dim, Device> merge_duplicates(
    const Tensor<U, 2, Device>& features, const Tensor<Index, 2, Other>& indices,
    const NoGrid<Dim>& options, Merge merge) {
  const auto fitted = [&](std::string_view name, const auto& given) {
    return detail::fit_grid<Device>(name, given, options.tensor_stride, options.batch_size);
  };
  return detail::merge_on<Dim>(features, indices, fitted, merge, std::nullopt);
}

/// The gradient of the features which had these `indices`. `merged` are the result's coordinates.
template <class Index, class Other, int Dim, class Device, class U, class Third>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> merge_duplicates_backward(
    const Tensor<Index, 2, Other>& indices, const Coordinates<Dim, Device>& merged, Merge merge,
    const Tensor<U, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    using T = std::remove_const_t<U>;
    if (merge == Merge::max)
      detail::fail("merge_duplicates",
                   "the gradient of Merge::max needs the features; give them first");
    const Device& device = merged.device();
    const detail::Rows rows = detail::untyped(merged).rows();
    detail::Operands<Device> operands("merge_duplicates", device);
    const auto values =
        detail::read_gradient(operands, gradient, {rows.capacity, gradient.extent(1)});
    const auto found = detail::find_cells(operands, detail::untyped(merged), indices);
    return detail::unmerge_rows<T>(device, static_cast<int>(found.size()),
                                   {values, rows, found.data()}, merge);
  }
}

/// The same for any `merge`. That of a maximum goes to the first row that holds it.
template <class V, class Index, class Other, int Dim, class Device, class Third>
[[nodiscard]] Tensor<std::remove_const_t<V>, 2, Device> merge_duplicates_backward(
    const Tensor<V, 2, Third>& features, const Tensor<Index, 2, Other>& indices,
    const Coordinates<Dim, Device>& merged, Merge merge,
    const std::type_identity_t<Tensor<const V, 2, Device>>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    using T = std::remove_const_t<V>;
    if (merge != Merge::max) return merge_duplicates_backward(indices, merged, merge, gradient);
    const Device& device = merged.device();
    detail::Operands<Device> operands("merge_duplicates", device);
    const auto input = operands.read("the features are", features);
    const auto values = detail::read_gradient(operands, gradient, {merged.capacity(), input.pitch});
    const auto found = detail::find_cells(operands, detail::untyped(merged), indices);
    detail::require_gradient_shape(operands, features, {found.size(), input.pitch});
    Tensor<T, 2, Device> result(device, features.shape());
    if (merged.capacity() == 0) return decltype(result)::zeros(device, result.shape());
    const auto cells = detail::segments_of_indices(
        device, found.data(), static_cast<int>(found.size()), static_cast<int>(merged.capacity()));
    detail::unpool_samples<T>(device, cells, input, {{found.data(), 1}, values}, Reduction::max,
                              {result.data(), input.pitch});
    return result;
  }
}

template <int Dim, class X, class Sum, class Indices>
[[nodiscard]] auto merge_duplicates(const Tracked<X, Sum>& features, const Indices& indices,
                                    const Extents<Dim>& shape, int batch_size, Merge merge,
                                    std::optional<int> capacity = {}) {
  return detail::record_merge(
      features, indices, merge,
      spvox::merge_duplicates(features.value(), indices, shape, batch_size, merge, capacity));
}

template <int Dim, class X, class Sum, class Indices>
[[nodiscard]] auto merge_duplicates(const Tracked<X, Sum>& features, const Indices& indices,
                                    const NoGrid<Dim>& options, Merge merge) {
  return detail::record_merge(features, indices, merge,
                              spvox::merge_duplicates(features.value(), indices, options, merge));
}

}  // namespace spvox
