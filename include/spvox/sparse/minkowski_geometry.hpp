// MinkowskiEngine's geometry, in which new cells and the pairs onto them are two steps.
//
// Output `u` reads input `u + offset`. On an axis of `K` taps the offsets run from `-(K - 1) / 2`
// if `K` is odd, and else from 0, times the dilation and the finer of the two tensor strides. These
// functions take any coordinates; those on a stated grid have the tensor stride 1. New cells have
// no grid. They are sorted and cached, and finding them waits once, unless a capacity is stated.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/kernel/operands.hpp"
#include "spvox/sparse/indice_pairs.hpp"

namespace spvox {

template <int Dim>
struct KernelOptions {
  Extents<Dim> kernel_size = 3;
  Extents<Dim> dilation = 1;
  /// Without it, the offsets of an odd axis start at 0 too.
  bool centred = true;
};

namespace detail {

inline std::int64_t floor_div(std::int64_t value, int divisor) {
  return value / divisor - (value % divisor < 0);
}

/// Its padding is how far the offsets reach below 0.
template <int Dim>
Window<Dim> offset_window(std::string_view operation, const KernelOptions<Dim>& kernel,
                          const Extents<Dim>& stride) {
  auto window = Window<Dim>::regular(operation, kernel.kernel_size, stride, 0, kernel.dilation);
  for (int axis = 0; axis < Dim; ++axis) {
    if (kernel.centred && window.kernel[axis] % 2 == 1)
      window.padding[axis] = window.kernel[axis] / 2 * window.dilation[axis];
  }
  return window;
}

/// `window` between the grids' own numbers, where its padding may be negative.
template <int Dim>
Window<Dim> window_between(std::string_view operation, Window<Dim> window, const Grid<Dim>& fine,
                           const Grid<Dim>& coarse) {
  for (int axis = 0; axis < Dim; ++axis) {
    const std::int64_t stride = window.stride[axis];
    const std::int64_t padding =
        window.padding[axis] + fine.first[axis] - stride * coarse.first[axis];
    const auto reach = greater<std::int64_t>(coarse.shape[axis] * stride, fine.shape[axis]);
    if (std::abs(padding) + reach + window.span(axis) > max_rows) {
      fail(operation, "the input, the output and the kernel together span over ", max_rows,
           " cells; bring them closer");
    }
    window.padding[axis] = static_cast<int>(padding);
  }
  return window;
}

/// The cells that `window` reaches from `input`: coarser ones, or finer if it is transposed.
template <int Dim, class Device>
Coordinates<Dim, Device> find_reached(std::string_view operation,
                                      const Coordinates<Dim, Device>& input,
                                      const Window<Dim>& window, std::optional<int> capacity) {
  check_capacity_option(operation, capacity);
  const CellSet<Dim, Device>& from = cell_set_of(input);
  const bool finer = window.kind == ConvKind::transposed;
  if (finer) window.checked_taps(operation);
  CellRange<Dim> range(from.grid);
  Extents<Dim> stride = from.grid.stride;
  for (int axis = 0; axis < Dim; ++axis) {
    const int step = window.stride[axis];
    const std::int64_t below = window.padding[axis];
    const std::int64_t above = window.span(axis) - 1 - below;
    if (finer && stride[axis] % step != 0) {
      fail(operation, "the stride ", window.stride, " does not divide the tensor stride ",
           from.grid.stride, "; start from coarser cells");
    }
    stride[axis] = finer ? stride[axis] / step
                         : checked_rows(operation, std::int64_t{stride[axis]} * step,
                                        "cells of tensor stride");
    // A window narrower than its stride may miss the lowest cell. The grid starts below that all
    // the same, so that it is never empty.
    range.low[axis] = finer ? range.low[axis] * step - below
                            : floor_div(range.low[axis] + lesser(step - 1 - above, below), step);
    range.high[axis] =
        finer ? range.high[axis] * step + above : floor_div(range.high[axis] + below, step);
  }
  const Grid<Dim> grid = range.grid(operation, from.grid.batch_size, stride);
  const Window<Dim> between = finer ? window_between(operation, window, grid, from.grid)
                                    : window_between(operation, window, from.grid, grid);
  const PairKey<Dim> key{window, capacity, PairUse::cells};
  const auto found = from.cache->find_or_build(key, input.device(), [&] {
    return CachedPairs<Dim, Device>{
        nullptr, share(cells_reached_on(operation, grid, from, between, capacity))};
  });
  return with_checks_of(coordinates_of(operation, found.output), input);
}

/// From `fine` to `coarse`, or back if `transposed`.
template <int Dim, class Device>
IndicePairs<Dim, Device> find_pairs_between(std::string_view operation,
                                            const Coordinates<Dim, Device>& fine,
                                            const Coordinates<Dim, Device>& coarse,
                                            const KernelOptions<Dim>& kernel, bool transposed) {
  const CellSet<Dim, Device>& from = cell_set_of(fine);
  const CellSet<Dim, Device>& to = cell_set_of(coarse);
  Extents<Dim> stride;
  for (int axis = 0; axis < Dim; ++axis) {
    stride[axis] = to.grid.stride[axis] / from.grid.stride[axis];
    if (to.grid.stride[axis] % from.grid.stride[axis] == 0) continue;
    fail(operation, "the tensor stride ", to.grid.stride, " of the ",
         transposed ? "input" : "target", " is no multiple of the other's, ", from.grid.stride,
         "; use the ", transposed ? "plain" : "transposed", " kind");
  }
  if (to.grid.batch_size > from.grid.batch_size) {
    fail(operation, "the coarser cells have a batch of ", to.grid.batch_size, " but the finer of ",
         from.grid.batch_size, "; state one batch_size for both");
  }
  Window<Dim> window =
      window_between(operation, offset_window(operation, kernel, stride), from.grid, to.grid);
  const bool same = fine.same_as(coarse);
  if (same && window.centred()) window.kind = ConvKind::submanifold;

  PairsState<Dim, Device> state{fine, with_checks_of(coarse, fine), window, nullptr,
                                window.kind == ConvKind::submanifold};
  Operands<Device> operands(operation, fine.device());
  operands.add("the target is", coarse.device());
  const auto wide = window.wide() ? std::optional(window) : std::nullopt;
  if (!wide && (!same || !window.pointwise()))
    state.table = table_between(fine, coarse, window, false);
  if (transposed) {
    window.kind = ConvKind::transposed;
    state = {coarse,     with_checks_of(fine, coarse), window, reversed_table(state), false,
             state.table};
  }
  state.wide = wide;
  return Access::make<IndicePairs<Dim, Device>>(state);
}

template <int Dim, class Device>
Coordinates<Dim, Device> floor_cells_as(std::string_view operation,
                                        const Coordinates<Dim, Device>& input,
                                        const Extents<Dim>& stride, std::optional<int> capacity) {
  auto window = Window<Dim>::regular(operation, 1, stride, 0, 1);
  window.kernel = stride;
  return stride == 1 ? input : find_reached(operation, input, window, capacity);
}

/// Every `c + offset`. On the way down that is the window with its offsets mirrored.
template <int Dim, class Device>
Coordinates<Dim, Device> spread_cells_as(std::string_view operation,
                                         const Coordinates<Dim, Device>& input,
                                         const KernelOptions<Dim>& kernel,
                                         const Extents<Dim>& stride, bool transposed,
                                         std::optional<int> capacity) {
  Window<Dim> window = offset_window(operation, kernel, stride);
  if (transposed) window.kind = ConvKind::transposed;
  for (int axis = 0; axis < Dim && !transposed; ++axis)
    window.padding[axis] = static_cast<int>(window.span(axis)) - 1 - window.padding[axis];
  return find_reached(operation, input, window, capacity);
}

}  // namespace detail

/// `floor(c / t) * t` of each cell, where `t` is `stride` times the input's tensor stride.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> floor_cells(const Coordinates<Dim, Device>& input,
                                                   const std::type_identity_t<Extents<Dim>>& stride,
                                                   std::optional<int> capacity = {}) {
  return detail::floor_cells_as("floor_cells", input, stride, capacity);
}

/// Those `c + offset` that are multiples of that `t`.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> expanded_cells(
    const Coordinates<Dim, Device>& input, const std::type_identity_t<Extents<Dim>>& stride,
    const std::type_identity_t<KernelOptions<Dim>>& kernel, std::optional<int> capacity = {}) {
  return detail::spread_cells_as("expanded_cells", input, kernel, stride, false, capacity);
}

/// Every `c + offset`, at the input's tensor stride divided by `stride`.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> generated_cells(
    const Coordinates<Dim, Device>& input, const std::type_identity_t<Extents<Dim>>& stride,
    const std::type_identity_t<KernelOptions<Dim>>& kernel, std::optional<int> capacity = {}) {
  return detail::spread_cells_as("generated_cells", input, kernel, stride, true, capacity);
}

/// Each cell `u` of `target` reads the inputs at `u + offset`. Its tensor stride is the input's, or
/// a multiple of that. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> pairs_onto(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const std::type_identity_t<KernelOptions<Dim>>& kernel = {}) {
  return detail::find_pairs_between("pairs_onto", input, target, kernel, false);
}

/// Each input `c` goes to the cells of `target` at `c + offset`. The input's tensor stride is the
/// target's, or a multiple of that. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> transposed_pairs_onto(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const std::type_identity_t<KernelOptions<Dim>>& kernel = {}) {
  return detail::find_pairs_between("transposed_pairs_onto", target, input, kernel, true);
}

}  // namespace spvox
