// The geometry of a convolution.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/detail/cells/grid.hpp"

namespace spvox::detail {

inline constexpr int max_taps = 1 << 15;

enum class ConvKind : std::uint8_t { submanifold, regular, transposed, inverse };

/// On each axis, tap `k` of output `o` reads input `o * stride - padding + k * dilation`. Taps are
/// numbered last axis fastest.
///
/// A transposed or inverse convolution has the same relation with input and output exchanged.
struct Window {
  ConvKind kind;
  Axes kernel;
  Axes stride = kernel.filled(1);
  Axes padding = kernel.filled(0);
  Axes dilation = kernel.filled(1);
  Axes output_padding = kernel.filled(0);

  /// With the sizes that follow from its kind, so that equal geometries compare as equal. Of an
  /// inverse window only the kernel counts; the rest is that of the layer which it undoes.
  [[nodiscard]] Window checked(std::string_view operation) const {
    Window window = *this;
    if (kind == ConvKind::submanifold)
      window = {.kind = kind, .kernel = kernel, .dilation = dilation};
    if (kind == ConvKind::regular) window.output_padding = kernel.filled(0);
    if (kind == ConvKind::inverse) window = {.kind = kind, .kernel = kernel, .stride = kernel};
    window.check_sizes(operation);
    if (kind == ConvKind::submanifold) window.centre(operation);
    if (kind == ConvKind::transposed) window.check_spread(operation);
    return window;
  }

  friend bool operator==(const Window&, const Window&) = default;

  [[nodiscard]] int dimensions() const { return kernel.size(); }
  [[nodiscard]] int taps() const { return static_cast<int>(kernel.volume()); }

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
    for (int axis = 0; axis < dimensions(); ++axis) {
      const int windows = (kernel[axis] - 1) / tap_step(axis) + 1;
      product *= windows;
    }
    return product;
  }

  /// Whether a table by taps would be nearly empty, as for a kernel and a stride of 16.
  [[nodiscard]] bool wide() const { return tap_count() > 64 * fanout(); }

  /// Whether each cell maps to itself alone, which takes no pairs.
  [[nodiscard]] bool pointwise() const {
    return kernel.all(1) && stride.all(1) && padding.all(0) && output_padding.all(0);
  }

  /// Whether tap `k` leads from one cell to another just when the last tap but `k` leads back.
  [[nodiscard]] bool centred() const {
    for (int axis = 0; axis < dimensions(); ++axis) {
      if (stride[axis] != 1 || span(axis) != 2 * std::int64_t{padding[axis]} + 1) return false;
    }
    return true;
  }

  [[nodiscard]] std::int64_t span(int axis) const {
    return std::int64_t{kernel[axis] - 1} * dilation[axis] + 1;
  }

  /// Also guarantees that every position this geometry computes on `input` fits an `int`.
  [[nodiscard]] Grid output_grid(std::string_view operation, const Grid& input) const {
    if (kind != ConvKind::submanifold) input.require_stated(operation);
    Axes shape = input.shape;
    for (int axis = 0; axis < dimensions(); ++axis) {
      shape[axis] = kind == ConvKind::transposed ? spread_extent(operation, input.shape, axis)
                                                 : strided_extent(operation, input.shape, axis);
    }
    return Grid::checked(operation, input.batch_size, shape);
  }

 private:
  void check_sizes(std::string_view operation) const {
    const auto at_least = [&](std::string_view name, const Axes& values, int minimum) {
      for (const int value : values) {
        if (value < minimum) fail(operation, name, " must be at least ", minimum, ", got ", values);
      }
    };
    at_least("kernel_size", kernel, 1);
    at_least("stride", stride, 1);
    at_least("padding", padding, 0);
    at_least("dilation", dilation, 1);
    if (!wide() || fanout() > max_taps) checked_taps(operation);
    for (int axis = 0; axis < dimensions(); ++axis) {
      if (span(axis) > std::numeric_limits<int>::max()) {
        fail(operation, "kernel_size ", kernel, " with dilation ", dilation,
             " spans 2^31 cells or more; use a smaller dilation");
      }
    }
  }

  void centre(std::string_view operation) {
    for (int axis = 0; axis < dimensions(); ++axis) {
      if (kernel[axis] % 2 == 0) {
        fail(operation, "kernel_size must be odd to have a centre, got ", kernel, "; use ",
             kernel[axis] - 1, " or ", kernel[axis] + 1, " on axis ", kernel.name(axis));
      }
      padding[axis] = kernel[axis] / 2 * dilation[axis];
    }
  }

  void check_spread(std::string_view operation) const {
    checked_taps(operation);
    for (int axis = 0; axis < dimensions(); ++axis) {
      const int most = greater(stride[axis], dilation[axis]) - 1;
      if (output_padding[axis] < 0 || output_padding[axis] > most) {
        fail(operation, "output_padding must be less than the stride or the dilation, so 0 to ",
             most, " on axis ", kernel.name(axis), ", got ", output_padding);
      }
    }
  }

  [[nodiscard]] double tap_count() const {
    return std::accumulate(kernel.begin(), kernel.end(), 1.0, std::multiplies<>());
  }

  [[nodiscard]] int strided_extent(std::string_view operation, const Axes& input, int axis) const {
    const std::int64_t padded = input[axis] + 2 * std::int64_t{padding[axis]};
    if (padded < span(axis)) {
      fail(operation, "the kernel spans ", span(axis), " cells on axis ", kernel.name(axis),
           " but the grid ", input, " with padding ", padding, " has ", padded,
           "; use a grid of at least ", span(axis) - 2 * std::int64_t{padding[axis]},
           " there, or more padding");
    }
    if (padded > std::numeric_limits<int>::max()) {
      fail(operation, "the grid ", input, " with padding ", padding,
           " spans 2^31 cells or more on axis ", kernel.name(axis), "; use a smaller grid");
    }
    return static_cast<int>((padded - span(axis)) / stride[axis]) + 1;
  }

  [[nodiscard]] int spread_extent(std::string_view operation, const Axes& input, int axis) const {
    const std::int64_t full =
        std::int64_t{input[axis] - 1} * stride[axis] + span(axis) + output_padding[axis];
    if (full > std::numeric_limits<int>::max()) {
      fail(operation, "the grid ", input, " with stride ", stride,
           " spreads over 2^31 cells or more on axis ", kernel.name(axis), "; use a smaller grid");
    }
    if (full <= 2 * std::int64_t{padding[axis]}) {
      fail(operation, "padding ", padding, " leaves none of the ", full, " output cells on axis ",
           kernel.name(axis), "; use at most ", (full - 1) / 2, " there");
    }
    return static_cast<int>(full) - 2 * padding[axis];
  }
};

}  // namespace spvox::detail
