// Indices with their axes dropped, reordered or stretched.
#pragma once

#include <cstdint>

#include "spvox/detail/cells/cells.hpp"
#include "spvox/detail/cells/dense_map.hpp"

namespace spvox::detail {

/// On axis `j` of the new grid, a cell lies at `scales[j]` times its place on its own `axes[j]`.
struct Projection {
  int axes[max_dimensions]{0, 1, 2, 3};
  int scales[max_dimensions]{1, 1, 1, 1};
};

/// The indices of one tensor on the new grid. Its unused rows go outside.
struct ProjectCells {
  MapPlaces from;
  Projection projection;
  int dim = 0;
  std::int32_t* projected = nullptr;  // [from.rows.capacity, 1 + dim]

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    const std::int32_t* index = from.indices + row * (1 + from.shape.size());
    std::int32_t* cell = projected + row * (1 + dim);
    const bool used = row < from.rows.count();
    cell[0] = used ? index[0] : -1;
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis < dim)
        cell[1 + axis] = used ? index[1 + projection.axes[axis]] * projection.scales[axis] : 0;
    }
  }
};

/// With the indices that the caller sees.
template <class Device>
MapPlaces placed_rows(const Cells<Device>& cells) {
  MapPlaces places(*cells);
  places.indices = cells.indices().data();
  return places;
}

/// `[rows, 1 + dim]`: those of all parts in turn, each with its capacity.
template <class Device>
Tensor<std::int32_t, 2, Device> project_cells(std::string_view operation, const Device& device,
                                              int dim, std::span<const MapPlaces> parts,
                                              std::span<const Projection> projections) {
  std::int64_t rows = 0;
  for (const MapPlaces& part : parts) rows += part.rows.capacity;
  Tensor<std::int32_t, 2, Device> projected(device,
                                            {checked_rows(operation, rows, "rows"), 1 + dim});
  std::int32_t* next = projected.data();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::int64_t count = parts[i].rows.capacity;
    run_each(device, count, ProjectCells{parts[i], projections[i], dim, next});
    next += count * (1 + dim);
  }
  return projected;
}

}  // namespace spvox::detail
