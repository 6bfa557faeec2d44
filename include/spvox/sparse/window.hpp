// The geometry of a convolution.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/sparse/extents.hpp"
#include "spvox/sparse/grid.hpp"

namespace spvox::detail {

inline constexpr int max_taps = 1 << 15;

enum class ConvKind : std::uint8_t { submanifold, regular, transposed, inverse };

/// On each axis, tap `k` of output `o` reads input `o * stride - padding + k * dilation`. Taps are
/// numbered last axis fastest. A *column* is the run of taps along the last axis: its inputs are
/// neighbours among the sorted keys, so one search finds them all.
///
/// A transposed or inverse convolution has the same relation with input and output exchanged.
template <int Dim>
struct Window {
  ConvKind kind;
  Extents<Dim> kernel;
  Extents<Dim> stride;
  Extents<Dim> padding;
  Extents<Dim> dilation;
  Extents<Dim> output_padding = 0;

  static Window regular(std::string_view operation, const Extents<Dim>& kernel,
                        const Extents<Dim>& stride, const Extents<Dim>& padding,
                        const Extents<Dim>& dilation) {
    const auto at_least = [&](std::string_view name, const Extents<Dim>& values, int minimum) {
      for (const int value : values) {
        if (value < minimum) fail(operation, name, " must be at least ", minimum, ", got ", values);
      }
    };
    at_least("kernel_size", kernel, 1);
    at_least("stride", stride, 1);
    at_least("padding", padding, 0);
    at_least("dilation", dilation, 1);
    const Window window{ConvKind::regular, kernel, stride, padding, dilation};
    if (!window.wide() || window.fanout() > max_taps) window.checked_taps(operation);
    for (int axis = 0; axis < Dim; ++axis) {
      if (window.span(axis) > std::numeric_limits<int>::max()) {
        fail(operation, "kernel_size ", kernel, " with dilation ", dilation,
             " spans 2^31 cells or more; use a smaller dilation");
      }
    }
    return window;
  }

  static Window submanifold(std::string_view operation, const Extents<Dim>& kernel,
                            const Extents<Dim>& dilation) {
    Window window = regular(operation, kernel, 1, 0, dilation);
    window.kind = ConvKind::submanifold;
    for (int axis = 0; axis < Dim; ++axis) {
      if (kernel[axis] % 2 == 0) {
        fail(operation, "kernel_size must be odd to have a centre, got ", kernel, "; use ",
             kernel[axis] - 1, " or ", kernel[axis] + 1, " on axis ", axis_name<Dim>(axis));
      }
      window.padding[axis] = kernel[axis] / 2 * dilation[axis];
    }
    return window;
  }

  static Window transposed(std::string_view operation, const Extents<Dim>& kernel,
                           const Extents<Dim>& stride, const Extents<Dim>& padding,
                           const Extents<Dim>& dilation, const Extents<Dim>& output_padding) {
    Window window = regular(operation, kernel, stride, padding, dilation);
    window.checked_taps(operation);
    window.kind = ConvKind::transposed;
    window.output_padding = output_padding;
    for (int axis = 0; axis < Dim; ++axis) {
      const int most = greater(stride[axis], dilation[axis]) - 1;
      if (output_padding[axis] < 0 || output_padding[axis] > most) {
        fail(operation, "output_padding must be less than the stride or the dilation, so 0 to ",
             most, " on axis ", axis_name<Dim>(axis), ", got ", output_padding);
      }
    }
    return window;
  }

  /// Only its kernel counts. The rest is that of the layer which it undoes.
  static Window inverse(std::string_view operation, const Extents<Dim>& kernel) {
    Window window = regular(operation, kernel, kernel, 0, 1);
    window.kind = ConvKind::inverse;
    return window;
  }

  friend bool operator==(const Window&, const Window&) = default;

  [[nodiscard]] SPVOX_HOST_DEVICE int taps() const { return static_cast<int>(volume(kernel)); }
  [[nodiscard]] SPVOX_HOST_DEVICE int column_taps() const { return kernel[Dim - 1]; }

  /// `taps()`, for whatever keeps something for each.
  int checked_taps(std::string_view operation) const {  // NOLINT(modernize-use-nodiscard)
    if (tap_count() > max_taps)
      fail(operation, "kernel_size ", kernel, " has over ", max_taps, " taps");
    return taps();
  }

  /// The taps that land on an output come this far apart.
  [[nodiscard]] int tap_step(int axis) const {
    return lesser(stride[axis] / std::gcd(stride[axis], dilation[axis]), kernel[axis]);
  }

  /// The most windows that hold one cell.
  [[nodiscard]] double fanout() const {
    double product = 1;
    for (int axis = 0; axis < Dim; ++axis) {
      const int windows = (kernel[axis] - 1) / tap_step(axis) + 1;
      product *= windows;
    }
    return product;
  }

  /// Whether a table by taps would be nearly empty, as for a kernel and a stride of 16.
  [[nodiscard]] bool wide() const { return tap_count() > 64 * fanout(); }

  /// Whether each cell maps to itself alone, which takes no pairs.
  [[nodiscard]] bool pointwise() const {
    return kernel == 1 && stride == 1 && padding == 0 && output_padding == 0;
  }

  /// Whether tap `k` leads from one cell to another just when the last tap but `k` leads back.
  [[nodiscard]] bool centred() const {
    for (int axis = 0; axis < Dim; ++axis) {
      if (stride[axis] != 1 || span(axis) != 2 * std::int64_t{padding[axis]} + 1) return false;
    }
    return true;
  }

  [[nodiscard]] std::int64_t span(int axis) const {
    return std::int64_t{kernel[axis] - 1} * dilation[axis] + 1;
  }

  /// Also guarantees that every position this geometry computes on `input` fits an `int`.
  [[nodiscard]] Grid<Dim> output_grid(std::string_view operation, const Grid<Dim>& input) const {
    if (kind != ConvKind::submanifold) input.require_stated(operation);
    Extents<Dim> shape;
    for (int axis = 0; axis < Dim; ++axis) {
      shape[axis] = kind == ConvKind::transposed ? spread_extent(operation, input.shape, axis)
                                                 : strided_extent(operation, input.shape, axis);
    }
    return Grid<Dim>::checked(operation, input.batch_size, shape);
  }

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

 private:
  [[nodiscard]] double tap_count() const {
    return std::accumulate(kernel.begin(), kernel.end(), 1.0, std::multiplies<>());
  }

  [[nodiscard]] int strided_extent(std::string_view operation, const Extents<Dim>& input,
                                   int axis) const {
    const std::int64_t padded = input[axis] + 2 * std::int64_t{padding[axis]};
    if (padded < span(axis)) {
      fail(operation, "the kernel spans ", span(axis), " cells on axis ", axis_name<Dim>(axis),
           " but the grid ", input, " with padding ", padding, " has ", padded,
           "; use a grid of at least ", span(axis) - 2 * std::int64_t{padding[axis]},
           " there, or more padding");
    }
    if (padded > std::numeric_limits<int>::max()) {
      fail(operation, "the grid ", input, " with padding ", padding,
           " spans 2^31 cells or more on axis ", axis_name<Dim>(axis), "; use a smaller grid");
    }
    return static_cast<int>((padded - span(axis)) / stride[axis]) + 1;
  }

  [[nodiscard]] int spread_extent(std::string_view operation, const Extents<Dim>& input,
                                  int axis) const {
    const std::int64_t full =
        std::int64_t{input[axis] - 1} * stride[axis] + span(axis) + output_padding[axis];
    if (full > std::numeric_limits<int>::max()) {
      fail(operation, "the grid ", input, " with stride ", stride,
           " spreads over 2^31 cells or more on axis ", axis_name<Dim>(axis),
           "; use a smaller grid");
    }
    if (full <= 2 * std::int64_t{padding[axis]}) {
      fail(operation, "padding ", padding, " leaves none of the ", full, " output cells on axis ",
           axis_name<Dim>(axis), "; use at most ", (full - 1) / 2, " there");
    }
    return static_cast<int>(full) - 2 * padding[axis];
  }
};

}  // namespace spvox::detail
