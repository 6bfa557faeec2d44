// Looks up arbitrary cells, by binary search in the keys that coordinates already keep sorted.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/ops/feature_rows.hpp"

namespace spvox {
namespace detail {

template <class Key, int Dim>
struct FindRow {
  Grid<Dim> grid;
  Rows rows;
  const Key* keys;
  const std::int32_t* order;  // or null
  Rows queries;
  const std::int32_t* cells;  // [queries, 1 + Dim]
  std::int32_t* found;        // [queries]

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < queries.count()) found[i] = row_at(cells + i * (1 + Dim));
  }

  [[nodiscard]] SPVOX_HOST_DEVICE int row_at(const std::int32_t* cell) const {
    if (grid.column_outside(cell) >= 0) return -1;
    const Key key = grid.template pack<Key>(cell);
    const int position = lower_bound(keys, rows.count(), key);
    if (position == rows.count() || keys[position] != key) return -1;
    return order ? order[position] : position;
  }
};

/// Runs on `device`, for which the caller has gathered both operands.
template <int Dim, class Device>
Tensor<std::int32_t, 1, Device> search_sites(const Device& device, const Sites<Dim, Device>& sites,
                                             const std::int32_t* cells, Rows queries) {
  Tensor<std::int32_t, 1, Device> found(device, {queries.capacity});
  sites.grid.with_key_type([&]<class Key>(Key) {
    for_each(device, queries.capacity,
             FindRow<Key, Dim>{sites.grid, sites.rows.view(), sites.template keys_as<Key>(),
                               sites.order.get(), queries, cells, found.data()});
  });
  return found;
}

template <int Dim, class Device, class Index>
Tensor<std::int32_t, 1, Device> find_cells(Operands<Device>& operands,
                                           const Coordinates<Dim, Device>& coordinates,
                                           const Tensor<Index, 2, Device>& cells) {
  static_assert(require_index_type<Index>);
  const int count = checked_index_rows<Dim>(operands.operation(), cells.shape());
  operands.add("the cells are", cells.device());
  return search_sites(operands.device(), sites_of(coordinates), cells.data(), {count});
}

}  // namespace detail

/// For `cells` of shape `[N, 1 + Dim]`, the row at each, or -1 if it is inactive or outside the
/// grid. Cells may repeat and come in any order. Does not wait.
template <int Dim, class Device, class Index, class Other>
[[nodiscard]] Tensor<std::int32_t, 1, Device> find_rows(const Coordinates<Dim, Device>& coordinates,
                                                        const Tensor<Index, 2, Other>& cells) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::Operands<Device> operands("find_rows", coordinates.device());
    return detail::find_cells(operands, coordinates, cells);
  }
}

/// `[N, channels]`: the features at those cells, or zeros. Does not wait.
template <class T, int Dim, class Device, class Index, class Other>
[[nodiscard]] Tensor<T, 2, Device> features_at(const SparseTensor<T, Dim, Device>& x,
                                               const Tensor<Index, 2, Other>& cells) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("features_at", x);
    const auto found = detail::find_cells(operands, x.coordinates(), cells);
    return detail::tabulate<T>(x.device(), {static_cast<int>(found.size())}, x.channels(),
                               detail::Gathered<T>{operands.input, operands.rows, found.data()});
  }
}

}  // namespace spvox
