// Grids, windows and indices as the loops that find pairs read them.
//
// Those loops are the only code that is compiled for a number of axes, so that it unrolls. There
// are two forms. Three dimensions have their own. All others run as four, behind axes of one cell,
// which change no key and no tap.
#pragma once

#include <cstdint>

#include "spvox/detail/cells/window.hpp"

namespace spvox::detail {

/// Calls `body.operator()<Dim>()` with the form for so many dimensions.
template <class Body>
decltype(auto) with_fixed_axes(int dimensions, const Body& body) {
  if (dimensions == 3) return body.template operator()<3>();
  return body.template operator()<max_dimensions>();
}

template <int Dim>
struct FixedIndex {
  int sample;
  Extents<Dim> position;
};

/// `[rows, 1 + dimensions]`.
template <int Dim>
struct FixedIndices {
  const std::int32_t* data;
  int dimensions;

  SPVOX_HOST_DEVICE SPVOX_INLINE FixedIndex<Dim> operator[](std::int64_t row) const {
    const int added = Dim == max_dimensions ? Dim - dimensions : 0;
    const std::int32_t* columns = data + row * (1 + Dim - added);
    FixedIndex<Dim> index{columns[0], 0};
    SPVOX_UNROLL
    for (int axis = 0; axis < Dim; ++axis)
      index.position[axis] = axis < added ? 0 : columns[1 + axis - added];
    return index;
  }
};

template <int Dim>
struct FixedGrid {
  Extents<Dim> shape;

  FixedGrid() = default;
  FixedGrid(const Grid& grid) : shape(grid.shape.extents<Dim>()) {}

  /// Extends the key of the axes before `axis` by a position on it.
  template <class Key>
  [[nodiscard]] SPVOX_HOST_DEVICE Key append(Key key, int axis, int position) const {
    return key * static_cast<Key>(shape[axis]) + static_cast<Key>(position);
  }
};

/// A *column* is the run of taps along the last axis. Its inputs are neighbours among the sorted
/// keys, so one search finds them all.
template <int Dim>
struct FixedWindow {
  Extents<Dim> kernel;
  Extents<Dim> stride;
  Extents<Dim> padding;
  Extents<Dim> dilation;
  int taps = 0;

  FixedWindow() = default;
  FixedWindow(const Window& window)
      : kernel(window.kernel.extents<Dim>()),
        stride(window.stride.extents<Dim>()),
        padding(window.padding.extents<Dim>(0)),
        dilation(window.dilation.extents<Dim>()),
        taps(window.taps()) {}

  [[nodiscard]] SPVOX_HOST_DEVICE int column_taps() const { return kernel[Dim - 1]; }

  /// Where the first tap of a column lies, relative to `output * stride`.
  [[nodiscard]] SPVOX_HOST_DEVICE Extents<Dim> column_offset(int column) const {
    Extents<Dim> offset;
    offset[Dim - 1] = -padding[Dim - 1];
    for (int axis = Dim - 2; axis >= 0; --axis) {
      offset[axis] = column % kernel[axis] * dilation[axis] - padding[axis];
      column /= kernel[axis];
    }
    return offset;
  }

  /// Turns the offset of a column into that of the next, without dividing.
  SPVOX_HOST_DEVICE void next_column(Extents<Dim>& offset) const {
    bool carry = true;
    for (int axis = Dim - 2; axis >= 0; --axis) {
      const bool last = offset[axis] + padding[axis] == (kernel[axis] - 1) * dilation[axis];
      if (carry) offset[axis] = last ? -padding[axis] : offset[axis] + dilation[axis];
      carry &= last;
    }
  }
};

}  // namespace spvox::detail
