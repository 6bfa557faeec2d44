// Cells and pairs in MinkowskiEngine's geometry, which minkowski_geometry.hpp describes.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "spvox/detail/cells/pairs.hpp"

namespace spvox::detail {

/// What `KernelOptions` say.
struct Offsets {
  Axes size;
  Axes dilation = size.filled(1);
  bool centred = true;
};

inline std::int64_t floor_div(std::int64_t value, int divisor) {
  return value / divisor - (value % divisor < 0);
}

/// Its padding is how far the offsets reach below 0.
inline Window offset_window(std::string_view operation, const Offsets& kernel, const Axes& stride) {
  Window window{.kind = ConvKind::regular,
                .kernel = kernel.size,
                .stride = stride,
                .dilation = kernel.dilation};
  window = window.checked(operation);
  for (int axis = 0; axis < window.dimensions(); ++axis) {
    if (kernel.centred && window.kernel[axis] % 2 == 1)
      window.padding[axis] = window.kernel[axis] / 2 * window.dilation[axis];
  }
  return window;
}

/// `window` between the grids' own numbers, where its padding may be negative.
inline Window window_between(std::string_view operation, Window window, const Grid& fine,
                             const Grid& coarse) {
  for (int axis = 0; axis < window.dimensions(); ++axis) {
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
template <class Device>
Cells<Device> find_reached(std::string_view operation, const Cells<Device>& input,
                           const Window& window, std::optional<int> capacity) {
  check_capacity_option(operation, capacity);
  const CellSet<Device>& from = input.distinct(operation);
  const bool finer = window.kind == ConvKind::transposed;
  if (finer) window.checked_taps(operation);
  CellRange range(from.grid);
  Axes stride = from.grid.stride;
  for (int axis = 0; axis < window.dimensions(); ++axis) {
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
  const Grid grid = range.grid(operation, from.grid.batch_size, stride);
  const Window between = finer ? window_between(operation, window, grid, from.grid)
                               : window_between(operation, window, from.grid, grid);
  const PairKey key{window, capacity, PairUse::cells};
  const auto found = from.cache->find_or_build(key, input.device(), [&] {
    return CachedPairs<Device>{nullptr,
                               share(cells_reached_on(operation, grid, from, between, capacity))};
  });
  return found_cells(operation, found.output, input.checks);
}

/// From `fine` to `coarse`, or back if `transposed`.
template <class Device>
Pairs<Device> find_pairs_between(std::string_view operation, const Cells<Device>& fine,
                                 const Cells<Device>& coarse, const Offsets& kernel,
                                 bool transposed) {
  const CellSet<Device>& from = fine.distinct(operation);
  const CellSet<Device>& to = coarse.distinct(operation);
  Axes stride = to.grid.stride;
  for (int axis = 0; axis < stride.size(); ++axis) {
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
  Window window =
      window_between(operation, offset_window(operation, kernel, stride), from.grid, to.grid);
  const bool same = fine.same_as(coarse);
  if (same && window.centred()) window.kind = ConvKind::submanifold;

  Pairs<Device> state{fine, coarse.after(fine.checks), window, nullptr,
                      window.kind == ConvKind::submanifold};
  Operands<Device> operands(operation, fine.device());
  operands.add("the target is", coarse.device());
  const auto wide = window.wide() ? std::optional(window) : std::nullopt;
  if (!wide && (!same || !window.pointwise()))
    state.table = table_between(fine, coarse, window, false);
  if (transposed) {
    window.kind = ConvKind::transposed;
    state = {coarse, fine.after(coarse.checks), window, reversed_table(state), false, state.table};
  }
  state.wide = wide;
  return state;
}

template <class Device>
Cells<Device> floor_cells_as(std::string_view operation, const Cells<Device>& input,
                             const Axes& stride, std::optional<int> capacity) {
  Window window = offset_window(operation, {stride.filled(1)}, stride);
  window.kernel = stride;
  return stride.all(1) ? input : find_reached(operation, input, window, capacity);
}

/// Every `c + offset`. On the way down that is the window with its offsets mirrored.
template <class Device>
Cells<Device> spread_cells_as(std::string_view operation, const Cells<Device>& input,
                              const Offsets& kernel, const Axes& stride, bool transposed,
                              std::optional<int> capacity) {
  Window window = offset_window(operation, kernel, stride);
  if (transposed) window.kind = ConvKind::transposed;
  for (int axis = 0; axis < window.dimensions() && !transposed; ++axis)
    window.padding[axis] = static_cast<int>(window.span(axis)) - 1 - window.padding[axis];
  return find_reached(operation, input, window, capacity);
}

/// The cells of a layer that is given no target.
enum class Landing : std::uint8_t { floor, expanded, generated };

/// What the checked options of a layer come to.
struct MinkowskiGeometry {
  std::string_view name;
  Landing landing;
  Offsets offsets;
  Window window;
  std::optional<int> capacity;

  MinkowskiGeometry(std::string_view layer, Landing where, const Offsets& kernel,
                    const Axes& stride, std::optional<int> rows = {})
      : name(layer),
        landing(where),
        offsets(kernel),
        window(offset_window(layer, kernel, stride)),
        capacity(rows) {
    check_capacity_option(name, capacity);
  }

  template <class Device>
  [[nodiscard]] Pairs<Device> pairs(const Cells<Device>& input) const {
    if (landing == Landing::floor)
      return pairs(input, floor_cells_as(name, input, window.stride, capacity));
    if (window.pointwise()) return pairs(input, input);
    return pairs(input, spread_cells_as(name, input, offsets, window.stride,
                                        landing == Landing::generated, capacity));
  }

  template <class Device>
  [[nodiscard]] Pairs<Device> pairs(const Cells<Device>& input, const Cells<Device>& target) const {
    const bool transposed = landing == Landing::generated;
    const Cells<Device>& fine = transposed ? target : input;
    const Cells<Device>& coarse = transposed ? input : target;
    for (int axis = 0; axis < window.dimensions(); ++axis) {
      if (coarse->grid.stride[axis] == std::int64_t{fine->grid.stride[axis]} * window.stride[axis])
        continue;
      fail(name, "the stride ", window.stride, " does not lead from the tensor stride ",
           input->grid.stride, " to the target's ", target->grid.stride,
           "; give it another target");
    }
    return find_pairs_between(name, fine, coarse, offsets, transposed);
  }
};

}  // namespace spvox::detail
