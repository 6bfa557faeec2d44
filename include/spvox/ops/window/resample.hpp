// Moves rows to finer cells, or to a larger grid. Each takes a sparse tensor, which may be tracked.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/detail/cells/offset_pairs.hpp"
#include "spvox/ops/window/pooling.hpp"
#include "spvox/sparse/geometry.hpp"

namespace spvox {
namespace detail {

template <class X>
using ExtentsOf = std::remove_cvref_t<decltype(std::declval<const X&>().shape())>;

template <class Key>
struct RepackKeys {
  Grid grid;
  Rows rows;
  const std::int32_t* indices;
  const std::int32_t* order;  // or null
  Key* keys;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < rows.count())
      keys[i] = grid.pack<Key>(indices + (order ? order[i] : i) * grid.columns());
  }
};

/// Keys keep their order on a larger grid, so nothing is sorted.
template <class Device>
Cells<Device> padded_cells(const Cells<Device>& input, const Axes& multiple) {
  constexpr std::string_view name = "pad_grid";
  const CellSet<Device>& from = input.distinct(name);
  from.grid.require_stated(name);
  require_at_least(name, "the multiple", std::ranges::min(multiple), 1);
  Axes shape = from.grid.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = checked_rows(name, round_up<std::int64_t>(from.grid.shape[axis], multiple[axis]),
                               "cells on an axis");
  }
  if (shape == from.grid.shape) return input;
  const auto grid = Grid::checked(name, from.grid.batch_size, shape);
  const auto keys = grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
    const auto packed = allocate<Key>(from.device(), from.rows.capacity);
    for_each(from.device(), from.rows.capacity,
             RepackKeys<Key>{grid, from.rows.view(), from.indices.data(), from.order.get(),
                             packed.get()});
    return packed;
  });
  return {share(CellSet<Device>{grid, from.rows, from.indices, keys, from.order}), input.checks};
}

template <class Device>
Pairs<Device> find_unpooling(const Cells<Device>& input, const Cells<Device>& target) {
  constexpr std::string_view name = "unpool";
  const Grid& grid = input->grid;
  Axes size = grid.shape.filled(1);
  if (!grid.fitted) {
    const Window window{ConvKind::inverse, input->origin ? input->origin->window.kernel : size};
    return find_inverse_pairs(name, input, target, window.checked(name));
  }
  for (int axis = 0; axis < size.size(); ++axis)
    size[axis] = greater(grid.stride[axis] / target->grid.stride[axis], 1);
  return find_pairs_between(name, target, input, Offsets{.size = size, .centred = false}, true);
}

template <class Device>
Pairs<Device> find_subdivision(const Cells<Device>& input, const Axes& factor,
                               std::optional<int> capacity) {
  constexpr std::string_view name = "subdivide";
  if (!input->grid.fitted) {
    const Window window{ConvKind::transposed, factor, factor};
    return Geometry<ConvKind::transposed>(name, window, capacity).pairs(input);
  }
  const Offsets whole{.size = factor, .centred = false};
  return find_unpooling(input, spread_cells_as(name, input, whole, factor, true, capacity));
}

}  // namespace detail

/// The pairs of `unpool`. If a `SparseConv` or a pooling layer made `input` from `target`, they
/// undo its window. Otherwise the tensor strides say which cell lies in which.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> unpooling_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target) {
  return detail::typed<Dim>(
      detail::find_unpooling(detail::untyped(input), detail::untyped(target)));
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
  return detail::typed<Dim>(detail::find_subdivision(detail::untyped(input), factor, capacity));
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
  return {detail::matrix_of(x),
          detail::typed<Dim>(detail::padded_cells(detail::untyped(x.coordinates()), multiple))};
}

template <class X, class Sum>
[[nodiscard]] auto pad_grid(const Tracked<X, Sum>& x, const detail::ExtentsOf<X>& multiple) {
  return detail::derive_from(x, spvox::pad_grid(x.value(), multiple),
                             [](const auto& gradient) { return gradient; });
}

}  // namespace spvox
