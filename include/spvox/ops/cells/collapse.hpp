// Drops an axis of a sparse tensor, and merges the rows that meet.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/projection.hpp"
#include "spvox/ops/cells/merge_duplicates.hpp"

namespace spvox {
namespace detail {

/// The grid and the indices without `axis`.
template <class Device>
std::pair<Grid, Tensor<const std::int32_t, 2, Device>> without_axis(const Cells<Device>& cells,
                                                                    int axis) {
  const Grid& from = cells->grid;
  const int left = from.dimensions() - 1;
  if (axis < 0 || axis > left) fail("collapse", "axis must be 0 to ", left, ", got ", axis);
  Grid grid{.batch_size = from.batch_size, .shape = Axes::repeat(left, 0), .fitted = from.fitted};
  Projection projection[1];
  for (int kept = 0; kept < left; ++kept) {
    const int own = projection[0].axes[kept] = kept + (kept >= axis);
    grid.shape[kept] = from.shape[own];
    grid.first[kept] = from.first[own];
    grid.stride[kept] = from.stride[own];
  }
  const MapPlaces places[] = {placed_rows(cells)};
  return {grid, project_cells("collapse", cells.device(), left, places, projection)};
}

}  // namespace detail

/// One sorted row for each line of cells along `axis`, which counts from 0 after the batch. Waits
/// once, unless a capacity is stated.
template <class T, int Dim, class Device>
[[nodiscard]] SparseTensor<T, Dim - 1, Device> collapse(const SparseTensor<T, Dim, Device>& x,
                                                        int axis, Merge merge,
                                                        std::optional<int> capacity = {}) {
  static_assert(Dim > 1, "spvox: one axis cannot be collapsed; use global_pool");
  const detail::RowOperands operands("collapse", x);
  const auto [grid, indices] = detail::without_axis(detail::untyped(x.coordinates()), axis);
  const auto [cells, rows] = detail::merge_cells<Device>("collapse", x.device(), indices, grid,
                                                         capacity, detail::Strays::dropped);
  return {detail::merge_rows(x.device(), operands.input, rows, merge),
          detail::typed<Dim - 1>(cells.after(detail::untyped(x.coordinates()).checks))};
}

/// `collapsed` are the result's coordinates.
template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> collapse_backward(
    const SparseTensor<T, Dim, Device>& x, int axis,
    const std::type_identity_t<Coordinates<Dim - 1, Device>>& collapsed, Merge merge,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  return merge_duplicates_backward(
      x.features(), detail::without_axis(detail::untyped(x.coordinates()), axis).second, collapsed,
      merge, gradient);
}

template <class X, class Sum>
[[nodiscard]] auto collapse(const Tracked<X, Sum>& x, int axis, Merge merge,
                            std::optional<int> capacity = {}) {
  const auto y = spvox::collapse(x.value(), axis, merge, capacity);
  return detail::derive_from(
      x, y, [input = x.value(), axis, cells = y.coordinates(), merge](const auto& gradient) {
        return collapse_backward(input, axis, cells, merge, gradient);
      });
}

}  // namespace spvox
