// Cells whose rows may repeat.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/check_indices.hpp"

namespace spvox::detail {

/// Rows outside the grid have the key `cells`, and come last.
template <class Key>
struct StartsCell {
  const Key* keys;
  Key cells;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t i) const {
    return keys[i] < cells && (i == 0 || keys[i] != keys[i - 1]);
  }
};

/// A call takes one position in key order.
struct NumberCells {
  int rows;
  const std::int32_t* cells_so_far;
  const std::int32_t* order;
  std::int32_t* cell_of_row;
  std::int32_t* starts;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const int cell = cell_of_row[order[i]] = cells_so_far[i] - 1;
    if (i == 0 || cells_so_far[i - 1] == cell) starts[cell] = static_cast<std::int32_t>(i);
    if (i == rows - 1) starts[cell + 1] = rows;
  }
};

/// Waits once, and twice more if rows do repeat.
template <class Device>
Cells<Device> cells_with_repeats(std::string_view operation,
                                 const Tensor<const std::int32_t, 2, Device>& source,
                                 const Grid& grid) {
  const Device& device = source.device();
  auto all = unchecked_cells(operation, source, grid);
  std::int32_t has_bad_row = 0;
  download(device, &has_bad_row, all.report.get() + IndexReport::has_bad_row, sizeof has_bad_row);
  if (has_bad_row == 0) return {share(std::move(all.cells))};

  const int rows = all.cells.rows.capacity;
  auto sorted = sort_indices(device, source, grid, {rows}, Repeats::allowed);
  raise_or_defer(operation, device, bad_row_check(operation, sorted));
  CellSet<Device>& cells = sorted.cells;
  grid.with_key_type([&]<class Key>(Key) {
    const Key* keys = cells.template keys_as<Key>();
    const Selection firsts = select_where(
        operation, device, rows, StartsCell<Key>{keys, static_cast<Key>(grid.cells())}, {});
    const SortedKeys<Key> distinct{pick(device, firsts, keys), firsts.rows};
    const RepeatedRows<Device> repeats{share(cells_from_keys(device, grid, distinct)),
                                       allocate<std::int32_t>(device, rows),
                                       allocate<std::int32_t>(device, firsts.rows.capacity + 1)};
    for_each(device, rows,
             NumberCells{rows, firsts.so_far.get(), cells.order.get(), repeats.cell_of_row.get(),
                         repeats.starts.get()});
    cells.repeats = repeats;
    cells.cache = repeats.cells->cache;
  });
  return {share(std::move(cells))};
}

}  // namespace spvox::detail
