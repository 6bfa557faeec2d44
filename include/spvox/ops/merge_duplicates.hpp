// Builds a sparse tensor from rows whose cells may repeat.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/select.hpp"
#include "spvox/ops/feature_rows.hpp"
#include "spvox/ops/reduce_segments.hpp"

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
    using Reducer = detail::Summing<Accumulator<T>>;
    constexpr std::string_view name = "merge_duplicates";
    detail::RowOperands operands(name, features);
    operands.add("the indices are", indices.device());
    const int rows = operands.rows.capacity;
    const int channels = detail::checked_channels(name, "channels", operands.input.pitch);
    if (indices.extent(0) != rows) {
      detail::fail(name, "features need one row for each of the ", indices.extent(0),
                   " rows of indices, got the shape ", features.shape());
    }
    const Device& device = features.device();
    const auto grid = detail::Grid<Dim>::checked(name, batch_size, shape);
    const auto all = detail::sites_from_indices<Dim, Device>(name, device, indices, grid,
                                                             detail::Repeats::allowed);
    return grid.with_key_type([&]<class Key>(Key) {
      const Key* keys = all.template keys_as<Key>();
      const auto cells =
          detail::select_where(name, device, rows, detail::StartsCell<Key>{keys}, {});
      const detail::ReducedSpans<detail::Matrix<const T>, Reducer, detail::RowsOfCell> merged{
          operands.input,
          all.order.get(),
          Reducer{merge == Merge::mean},
          {cells.positions.get(), cells.rows.capacity, rows, merge == Merge::first}};
      const detail::SortedKeys<Key> distinct{detail::pick(device, cells, keys), cells.rows};
      return SparseTensor<T, Dim, Device>(
          detail::tabulate<T>(device, cells.rows.view(), channels, merged),
          detail::coordinates_of(name, detail::sites_from_keys(device, grid, distinct)));
    });
  }
}

}  // namespace spvox
