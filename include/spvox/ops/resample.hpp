// Moves rows to finer cells, or to a larger grid. Each takes a sparse tensor, which may be tracked.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/ops/pooling.hpp"
#include "spvox/sparse/geometry.hpp"
#include "spvox/sparse/minkowski_geometry.hpp"

namespace spvox {
namespace detail {

template <class X>
using ExtentsOf = std::remove_cvref_t<decltype(std::declval<const X&>().shape())>;

template <class Key, int Dim>
struct RepackKeys {
  Grid<Dim> grid;
  Rows rows;
  const std::int32_t* indices;
  const std::int32_t* order;  // or null
  Key* keys;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < rows.count())
      keys[i] = grid.template pack<Key>(indices + (order ? order[i] : i) * (1 + Dim));
  }
};

/// Keys keep their order on a larger grid, so nothing is sorted.
template <int Dim, class Device>
Coordinates<Dim, Device> padded_cells(const Coordinates<Dim, Device>& input,
                                      const Extents<Dim>& multiple) {
  constexpr std::string_view name = "pad_grid";
  const CellSet<Dim, Device>& from = cell_set_of(input);
  from.grid.require_stated(name);
  require_at_least(name, "the multiple", std::ranges::min(multiple), 1);
  Extents<Dim> shape;
  for (int axis = 0; axis < Dim; ++axis) {
    shape[axis] = checked_rows(name, round_up<std::int64_t>(from.grid.shape[axis], multiple[axis]),
                               "cells on an axis");
  }
  if (shape == from.grid.shape) return input;
  const auto grid = Grid<Dim>::checked(name, from.grid.batch_size, shape);
  const auto keys = grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
    const auto packed = allocate<Key>(from.device(), from.rows.capacity);
    for_each(from.device(), from.rows.capacity,
             RepackKeys<Key, Dim>{grid, from.rows.view(), from.indices.data(), from.order.get(),
                                  packed.get()});
    return packed;
  });
  return Access::make<Coordinates<Dim, Device>>(
      share(CellSet<Dim, Device>{grid, from.rows, from.indices, keys, from.order}),
      Access::checks(input));
}

}  // namespace detail

/// The pairs of `unpool`. If a `SparseConv` or a pooling layer made `input` from `target`, they
/// undo its window. Otherwise the tensor strides say which cell lies in which.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> unpooling_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target) {
  constexpr std::string_view name = "unpool";
  const auto& cells = detail::cell_set_of(input);
  if (!cells.grid.fitted) {
    const auto window =
        detail::Window<Dim>::inverse(name, cells.origin ? cells.origin->window.kernel : 1);
    return detail::find_inverse_pairs(name, input, target, window);
  }
  KernelOptions<Dim> whole{.centred = false};
  for (int axis = 0; axis < Dim; ++axis)
    whole.kernel_size[axis] =
        detail::greater(input.tensor_stride()[axis] / target.tensor_stride()[axis], 1);
  return detail::find_pairs_between(name, target, input, whole, true);
}

/// Gives each cell of `target` the sum of the coarser rows that cover it, or zeros. Does not wait.
/// The gradient is that of `pool` with `Reduction::sum` on its pairs.
template <detail::OnCoordinates X, int Dim, class Device>
[[nodiscard]] X unpool(const X& x, const Coordinates<Dim, Device>& target) {
  if constexpr (detail::require_same_device<Device, typename X::device_type>)
    return spvox::pool(x, unpooling_pairs(x.coordinates(), target), Reduction::sum);
}

/// The pairs of `subdivide`. A grid grows by `factor`; without one, the tensor stride shrinks.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> subdividing_pairs(
    const Coordinates<Dim, Device>& input, const std::type_identity_t<Extents<Dim>>& factor,
    std::optional<int> capacity = {}) {
  constexpr std::string_view name = "subdivide";
  if (input.has_grid()) {
    const TransposedPairOptions<Dim> window{
        .kernel_size = factor, .stride = factor, .capacity = capacity};
    return detail::transposed_geometry<Dim>(name, window).pairs(input);
  }
  const KernelOptions<Dim> whole{factor, 1, false};
  return unpooling_pairs(input,
                         detail::spread_cells_as(name, input, whole, factor, true, capacity));
}

/// Splits each cell into `factor` on each axis, all with its features, in sorted rows. Waits once,
/// unless a capacity is stated. The gradient is as that of `unpool`.
template <detail::OnCoordinates X>
[[nodiscard]] X subdivide(const X& x, const detail::ExtentsOf<X>& factor = 2,
                          std::optional<int> capacity = {}) {
  return spvox::pool(x, subdividing_pairs(x.coordinates(), factor, capacity), Reduction::sum);
}

/// The same rows on a grid whose extents are rounded up to `multiple`, so that no strided layer
/// drops a last odd cell. It shares the features, and so their gradient. Does not wait.
template <class T, int Dim, class Device>
[[nodiscard]] SparseTensor<T, Dim, Device> pad_grid(
    const SparseTensor<T, Dim, Device>& x, const std::type_identity_t<Extents<Dim>>& multiple) {
  return {detail::matrix_of(x), detail::padded_cells(x.coordinates(), multiple)};
}

template <class X, class Sum>
[[nodiscard]] auto pad_grid(const Tracked<X, Sum>& x, const detail::ExtentsOf<X>& multiple) {
  return detail::derive_from(x, spvox::pad_grid(x.value(), multiple),
                             [](const auto& gradient) { return gradient; });
}

}  // namespace spvox
