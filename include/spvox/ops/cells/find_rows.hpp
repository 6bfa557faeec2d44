// Looks up arbitrary cells, by binary search in the keys that coordinates already keep sorted.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

template <class Key>
struct FindRow {
  Grid grid;
  Rows rows;
  const Key* keys;
  const std::int32_t* order;  // or null
  Rows queries;
  const std::int32_t* cells;  // [queries, grid.columns()]
  std::int32_t* found;        // [queries]

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < queries.count()) found[i] = row_at(cells + i * grid.columns());
  }

  [[nodiscard]] SPVOX_HOST_DEVICE int row_at(const std::int32_t* cell) const {
    if (grid.column_outside(cell) >= 0) return -1;
    const Key key = grid.pack<Key>(cell);
    const int position = lower_bound(keys, rows.count(), key);
    if (position == rows.count() || keys[position] != key) return -1;
    return order ? order[position] : position;
  }
};

/// Runs on `device`, for which the caller has gathered both operands.
template <class Device>
Tensor<std::int32_t, 1, Device> search_cells(const Device& device, const CellSet<Device>& set,
                                             const std::int32_t* cells, Rows queries) {
  std::optional<Tensor<const std::int32_t, 2, Device>> on_grid;
  if (set.grid.fitted)
    cells = on_grid.emplace(move_indices(device, set.grid, cells, queries, true)).data();
  Tensor<std::int32_t, 1, Device> found(device, {queries.capacity});
  set.grid.with_key_type([&]<class Key>(Key) {
    for_each(device, queries.capacity,
             FindRow<Key>{set.grid, set.rows.view(), set.template keys_as<Key>(), set.order.get(),
                          queries, cells, found.data()});
  });
  return found;
}

template <class Device, class Index>
Tensor<std::int32_t, 1, Device> find_cells(Operands<Device>& operands, const Cells<Device>& known,
                                           const Tensor<Index, 2, Device>& cells) {
  static_assert(require_index_type<Index>);
  const int count =
      checked_index_rows(operands.operation(), cells.shape(), known->grid.dimensions());
  operands.add("the cells are", cells.device());
  return search_cells(operands.device(), *known, cells.data(), {count});
}

/// The rows of `gradient`, which is on `output`, at the cells of `input`.
template <class Device, class U, class Other>
Tensor<std::remove_const_t<U>, 2, Device> carry_back(std::string_view operation,
                                                     const Cells<Device>& input,
                                                     const Cells<Device>& output,
                                                     const Tensor<U, 2, Other>& gradient) {
  if constexpr (require_same_device<Device, Other>) {
    using T = std::remove_const_t<U>;
    const Device& device = input.device();
    Operands<Device> operands(operation, device);
    operands.add("the output is", output.device());
    const auto values =
        read_gradient(operands, gradient, {output.rows().capacity, gradient.extent(1)});
    const auto found = search_cells(device, *output, input.indices().data(), input.rows());
    return take_rows<T>(device, input.rows(), Gathered<T>{values, output.rows(), found.data()});
  }
}

}  // namespace detail

/// For `cells` of shape `[N, 1 + Dim]`, the first row at each, or -1 if it is inactive or outside
/// the grid. Cells may repeat and come in any order. Does not wait.
template <int Dim, class Device, class Index, class Other>
[[nodiscard]] Tensor<std::int32_t, 1, Device> find_rows(const Coordinates<Dim, Device>& coordinates,
                                                        const Tensor<Index, 2, Other>& cells) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::Operands<Device> operands("find_rows", coordinates.device());
    return detail::find_cells(operands, detail::untyped(coordinates), cells);
  }
}

/// `[N, channels]`: the features at those cells, or zeros. Does not wait.
template <class T, int Dim, class Device, class Index, class Other>
[[nodiscard]] Tensor<T, 2, Device> features_at(const SparseTensor<T, Dim, Device>& x,
                                               const Tensor<Index, 2, Other>& cells) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("features_at", x);
    detail::untyped(x.coordinates()).distinct("features_at");
    const auto found = detail::find_cells(operands, detail::untyped(x.coordinates()), cells);
    return detail::take_rows<T>(x.device(), {static_cast<int>(found.size())},
                                detail::Gathered<T>{operands.input, operands.rows, found.data()});
  }
}

/// That of the tensor on `coordinates`.
template <int Dim, class Device, class Index, class Other, class U, class Third>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> features_at_backward(
    const Coordinates<Dim, Device>& coordinates, const Tensor<Index, 2, Other>& cells,
    const Tensor<U, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    detail::Operands<Device> operands("features_at", coordinates.device());
    detail::untyped(coordinates).distinct("features_at");
    const auto values =
        detail::read_gradient(operands, gradient, {cells.extent(0), gradient.extent(1)});
    const auto found = detail::find_cells(operands, detail::untyped(coordinates), cells);
    return detail::scatter_sum<std::remove_const_t<U>>(
        coordinates.device(), values, found.data(), static_cast<int>(found.size()),
        detail::untyped(coordinates).rows().capacity);
  }
}

template <class X, class Sum, class Indices>
[[nodiscard]] auto features_at(const Tracked<X, Sum>& x, const Indices& cells) {
  return detail::derive_from(x, spvox::features_at(x.value(), cells),
                             [input = x.coordinates(), cells](const auto& gradient) {
                               return features_at_backward(input, cells, gradient);
                             });
}

}  // namespace spvox
