// A batch of grids, and the packing of one of its cells into a sortable key.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/detail/cells/axes.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// A key is the row-major offset of the batch index and the positions. That takes fewer bits than
/// a field for each axis, and so fewer passes of a radix sort.
struct Grid {
  /// This many keys past the last cell stay free, for callers to mark entries that are no cell.
  static constexpr int spare_keys = 3;

  int batch_size;
  Axes shape;
  /// The caller calls position `p` of a `fitted` grid `(first + p) * stride`; see signed_cells.hpp.
  Axes first = shape.filled(0);
  Axes stride = shape.filled(1);
  bool fitted = false;

  static Grid checked(std::string_view operation, int batch_size, const Axes& shape) {
    require_at_least(operation, "batch_size", batch_size, 1);
    std::int64_t cells = batch_size;
    for (const int extent : shape) {
      if (extent < 1) fail(operation, "the grid must be at least 1 on each axis, got ", shape);
      if (cells > (std::int64_t{1} << 62) / extent) {
        fail(operation, "a batch of ", batch_size, " grids of ", shape,
             " has over 2^62 cells; use a smaller batch or a coarser grid");
      }
      cells *= extent;
    }
    return {batch_size, shape};
  }

  void require_stated(std::string_view operation) const {
    if (!fitted) return;
    fail(operation, "it needs a grid, but the input's cells have none; give them a shape, or use ",
         "MinkowskiConv and floor_cells");
  }

  [[nodiscard]] SPVOX_HOST_DEVICE int dimensions() const { return shape.size(); }
  /// Those of a row of indices.
  [[nodiscard]] SPVOX_HOST_DEVICE int columns() const { return 1 + dimensions(); }
  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t cells() const { return batch_size * shape.volume(); }

  [[nodiscard]] int key_bits() const {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(cells() + spare_keys - 1)));
  }

  /// Calls `body(Key{})` with the narrower unsigned type that holds every key.
  template <class Body>
  decltype(auto) with_key_type(Body&& body) const {
    if (key_bits() <= 32) return body(std::uint32_t{});
    return body(std::uint64_t{});
  }

  /// The first column of `index` that is out of range, or -1.
  SPVOX_HOST_DEVICE int column_outside(const std::int32_t* index) const {
    if (index[0] < 0 || index[0] >= batch_size) return 0;
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dimensions()) continue;
      if (index[1 + axis] < 0 || index[1 + axis] >= shape[axis]) return 1 + axis;
    }
    return -1;
  }

  template <class Key>
  SPVOX_HOST_DEVICE Key pack(const std::int32_t* index) const {
    auto key = static_cast<Key>(index[0]);
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dimensions()) continue;
      key = key * static_cast<Key>(shape[axis]) + static_cast<Key>(index[1 + axis]);
    }
    return key;
  }

  template <class Key>
  SPVOX_HOST_DEVICE void unpack(Key key, std::int32_t* index) const {
    for (int axis = max_dimensions - 1; axis >= 0; --axis) {
      if (axis >= dimensions()) continue;
      const auto extent = static_cast<Key>(shape[axis]);
      index[1 + axis] = static_cast<std::int32_t>(key % extent);
      key /= extent;
    }
    index[0] = static_cast<std::int32_t>(key);
  }
};

/// The number of rows in indices of this shape.
inline int checked_index_rows(std::string_view operation, const Shape<2>& shape, int dimensions) {
  if (shape[1] != 1 + dimensions) {
    fail(operation, "indices must have ", 1 + dimensions, " columns (the batch index and ",
         dimensions, " axes), got the shape ", shape);
  }
  return checked_rows(operation, shape[0], "rows");
}

}  // namespace spvox::detail
