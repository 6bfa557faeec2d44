// What a device tells the host of the first row of some indices that is outside or repeats.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/kernel/first_fault.hpp"

namespace spvox::detail {

struct IndexReport {
  /// Where each thing lies: the rows before it, whether there is one, an earlier row in its cell,
  /// and its index.
  static constexpr int good_rows = 0;
  static constexpr int has_bad_row = 1;
  static constexpr int twin = 2;
  static constexpr int index = 3;
  static constexpr int size = index + 1 + max_dimensions;

  /// Fills in `words`, which are zero, but for the twin. Gives the bad row's cell if it has one.
  SPVOX_HOST_DEVICE static const std::int32_t* write(std::int32_t* words, const Grid& grid,
                                                     const std::int32_t* indices, Rows given,
                                                     std::uint32_t row) {
    if (row == FirstFault::none) {
      words[good_rows] = greater(given.count(), 0);
      return nullptr;
    }
    words[good_rows] = static_cast<std::int32_t>(row);
    words[has_bad_row] = 1;
    const std::int32_t* cell = indices + std::int64_t{row} * grid.columns();
    for (int i = 0; i < grid.columns(); ++i) words[index + i] = cell[i];
    return grid.column_outside(cell) < 0 ? cell : nullptr;
  }

  static void raise(std::string_view operation, const Grid& grid, const std::int32_t* words) {
    if (words[has_bad_row] == 0) return;
    const int row = words[good_rows];
    const std::span cell(words + index, grid.columns());
    const int column = grid.column_outside(cell.data());
    if (column < 0) {
      std::vector<int> placed(cell.begin(), cell.end());
      for (int axis = 0; axis < grid.dimensions(); ++axis)
        placed[1 + axis] = (cell[1 + axis] + grid.first[axis]) * grid.stride[axis];
      fail(operation, "rows ", words[twin], " and ", row, " are both at ", placed,
           "; use merge_duplicates to make them one");
    }
    if (column == 0) {
      fail(operation, "row ", row, " has batch index ", cell[0], ", outside a batch_size of ",
           grid.batch_size, "; samples count from 0");
    }
    fail(operation, "row ", row, " has ", grid.shape.name(column - 1), " = ", cell[column],
         ", outside the grid ", grid.shape, "; drop the row or change the grid");
  }
};

/// Cells that are valid only if `report` finds nothing.
template <class Device>
struct UncheckedCells {
  CellSet<Device> cells;
  Buffer<std::int32_t> report;
};

}  // namespace spvox::detail
