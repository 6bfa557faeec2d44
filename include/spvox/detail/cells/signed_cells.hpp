// Cells without a stated grid: signed, and multiples of a tensor stride.
//
// They get the smallest grid that holds them, in units of that stride, so every kernel sees what it
// always does. Only what the caller gives or reads is *placed*, in the caller's own numbers.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "spvox/detail/cells/grid.hpp"
#include "spvox/detail/kernel/rows.hpp"
#include "spvox/detail/kernel/tabulate.hpp"

namespace spvox::detail {

/// Moves indices between the caller's numbers and the grid's. One that is on no cell goes outside.
struct MoveIndices {
  bool onto_grid;
  Axes first;
  Axes stride;
  Rows rows;
  const std::int32_t* source;
  std::int32_t* target;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row >= rows.count()) return;
    const int dim = first.size();
    const std::int64_t start = row * (1 + dim);
    target[start] = source[start];
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dim) continue;
      const int given = source[start + 1 + axis];
      std::int64_t moved = (std::int64_t{given} + first[axis]) * stride[axis];
      if (onto_grid) {
        moved = std::int64_t{given / stride[axis]} - first[axis];
        if (given % stride[axis] != 0 || moved < 0 || moved > INT32_MAX) moved = -1;
      }
      target[start + 1 + axis] = static_cast<std::int32_t>(moved);
    }
  }
};

template <class Device>
Tensor<const std::int32_t, 2, Device> move_indices(const Device& device, const Grid& grid,
                                                   const std::int32_t* indices, Rows rows,
                                                   bool onto_grid) {
  const Tensor<std::int32_t, 2, Device> moved(device, {rows.capacity, grid.columns()});
  run_each(device, rows.capacity,
           MoveIndices{onto_grid, grid.first, grid.stride, rows, indices, moved.data()});
  return moved;
}

/// A copy of the caller's indices, as the grid numbers them.
template <class Device>
Tensor<const std::int32_t, 2, Device> copy_onto_grid(
    const Device& device, const Grid& grid, const Tensor<const std::int32_t, 2, Device>& given) {
  if (!grid.fitted) return given.to(device);
  return move_indices(device, grid, given.data(), {static_cast<int>(given.extent(0))}, true);
}

/// The positions from `low` to `high`, in units of the stride.
struct CellRange {
  std::vector<std::int64_t> low;
  std::vector<std::int64_t> high;

  explicit CellRange(int dimensions) : low(dimensions), high(dimensions) {}
  explicit CellRange(const Grid& grid) : CellRange(grid.dimensions()) {
    for (int axis = 0; axis < grid.dimensions(); ++axis) {
      low[axis] = grid.first[axis];
      high[axis] = low[axis] + grid.shape[axis] - 1;
    }
  }

  [[nodiscard]] Grid grid(std::string_view operation, int batch_size, const Axes& stride) const {
    using Limits = std::numeric_limits<std::int32_t>;
    require_at_least(operation, "batch_size", batch_size, 1);
    Grid fitted{
        .batch_size = batch_size, .shape = stride.filled(0), .stride = stride, .fitted = true};
    std::int64_t cells = batch_size;
    for (int axis = 0; axis < stride.size(); ++axis) {
      if (low[axis] < Limits::min() / stride[axis] || high[axis] > Limits::max() / stride[axis])
        fail(operation, "the cells would leave the range of int32; move them towards 0");
      const std::int64_t extent = high[axis] - low[axis] + 1;
      if (extent > max_fitted_extent || cells > (std::int64_t{1} << 62) / extent) {
        fail(operation, "the cells reach from ", low, " to ", high, " times the stride ", stride,
             ", in a batch of ", batch_size,
             ", which is too far apart for a key; drop the outliers, or use larger voxels");
      }
      cells *= extent;
      fitted.first[axis] = static_cast<int>(low[axis]);
      fitted.shape[axis] = static_cast<int>(extent);
    }
    return fitted;
  }

 private:
  /// It leaves an `int` room for the window and the offset between two such grids.
  static constexpr std::int64_t max_fitted_extent = 1 << 30;
};

/// Leaves three words for each column, as minima: its least value, the complement of its greatest,
/// and the first row that is no multiple of the stride.
struct FindBounds {
  static constexpr int rows_per_call = 128;
  static constexpr std::uint32_t sign = 1U << 31;  // flipping it orders signed values as unsigned

  Matrix<const std::int32_t> indices;
  int rows;
  int stride[1 + max_dimensions];
  std::uint32_t* words;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto column = static_cast<int>(i % indices.pitch);
    const std::int64_t first = i / indices.pitch * rows_per_call;
    std::uint32_t found[3] = {~0U, ~0U, ~0U};
    for (std::int64_t row = first; row < lesser<std::int64_t>(first + rows_per_call, rows); ++row) {
      const int value = indices.data[row * indices.pitch + column];
      const std::uint32_t ordered = static_cast<std::uint32_t>(value) ^ sign;
      found[0] = lesser(found[0], ordered);
      found[1] = lesser(found[1], ~ordered);
      if (stride[column] > 1 && value % stride[column] != 0)
        found[2] = lesser(found[2], static_cast<std::uint32_t>(row));
    }
    for (int word = 0; word < 3; ++word) atomic_min(words[3 * column + word], found[word]);
  }
};

/// The smallest grid around `indices`. Waits once.
template <class Device>
Grid fit_grid(std::string_view operation, const Tensor<const std::int32_t, 2, Device>& indices,
              const Axes& stride, std::optional<int> batch_size) {
  const Device& device = indices.device();
  const int rows = checked_index_rows(operation, indices.shape(), stride.size());
  const int columns = 1 + stride.size();
  require_at_least(operation, "tensor_stride", std::ranges::min(stride), 1);
  require_no_capture(operation, device, "state a grid");
  CellRange range(stride.size());
  if (rows == 0) return range.grid(operation, batch_size.value_or(1), stride);

  std::uint32_t words[1 + max_dimensions][3];
  const auto on_device = allocate<std::uint32_t>(device, 3 * (1 + max_dimensions));
  fill_bytes(device, on_device.get(), 0xff, sizeof words);
  FindBounds body{{indices.data(), columns}, rows, {1}, on_device.get()};
  std::ranges::copy(stride, body.stride + 1);
  run_each(device, std::int64_t{ceil_div(rows, FindBounds::rows_per_call)} * columns, body);
  download(device, words, on_device.get(), sizeof words);

  const auto value = [](std::uint32_t word) {
    return bit_cast<std::int32_t>(word ^ FindBounds::sign);
  };
  for (int axis = 0; axis < stride.size(); ++axis) {
    const auto [least, greatest, stray] = words[1 + axis];
    if (stray != ~0U) {
      fail(operation, "row ", stray, " is no multiple of the tensor_stride ", stride,
           "; give positions in the finest cells");
    }
    range.low[axis] = value(least) / stride[axis];
    range.high[axis] = value(~greatest) / stride[axis];
  }
  const int samples =
      checked_rows(operation, greater(value(~words[0][1]), 0) + std::int64_t{1}, "samples");
  return range.grid(operation, batch_size.value_or(samples), stride);
}

}  // namespace spvox::detail
