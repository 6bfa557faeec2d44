// Turns a caller's indices into cells, checking their range and that none repeats.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/core/error.hpp"
#include "spvox/detail/cells/cells.hpp"
#include "spvox/detail/cells/index_report.hpp"
#include "spvox/detail/kernel/first_fault.hpp"
#include "spvox/detail/kernel/select.hpp"
#include "spvox/sparse/repeats.hpp"

namespace spvox::detail {

template <class Index>
struct IndexType : std::true_type {
  static_assert(std::is_same_v<const Index, const std::int32_t>,
                "spvox: indices are std::int32_t; convert them with .cast<std::int32_t>()");
};

/// True, or a compile error.
template <class Index>
inline constexpr bool require_index_type = IndexType<Index>::value;

/// Whether a row outside the grid is a fault.
enum class Strays : std::uint8_t { rejected, dropped };

/// Rows that are unused or outside the grid get the key after the last cell.
template <class Key>
struct PackIndices {
  Grid grid;
  Rows given;
  const std::int32_t* indices;
  Key* keys;
  std::int32_t* order;
  FirstFault::View faults;
  Strays strays = Strays::rejected;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    const std::int32_t* index = indices + row * grid.columns();
    const bool used = row < given.count();
    const bool inside = used && grid.column_outside(index) < 0;
    if (used && !inside && strays == Strays::rejected) faults.note(row);
    keys[row] = inside ? grid.pack<Key>(index) : static_cast<Key>(grid.cells());
    order[row] = static_cast<std::int32_t>(row);
  }
};

/// The sort is stable, so of two rows in one cell this notes the later.
template <class Key>
struct FindRepeats {
  Key cells;
  const Key* keys;
  const std::int32_t* order;
  FirstFault::View faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i > 0 && keys[i] < cells && keys[i] == keys[i - 1]) faults.note(order[i]);
  }
};

template <class Key>
struct WriteIndexReport {
  PackIndices<Key> sorted;
  std::int32_t* words;

  SPVOX_HOST_DEVICE void operator()(std::int64_t /*i*/) const {
    const std::int32_t* cell = IndexReport::write(words, sorted.grid, sorted.indices, sorted.given,
                                                  *sorted.faults.position);
    if (!cell) return;
    const Key key = sorted.grid.template pack<Key>(cell);
    words[IndexReport::twin] = sorted.order[lower_bound(sorted.keys, sorted.given.capacity, key)];
  }
};

/// Copies `source`, so that the caller cannot change what has been checked.
template <class Device>
UncheckedCells<Device> sort_indices(const Device& device,
                                    const Tensor<const std::int32_t, 2, Device>& source,
                                    const Grid& grid, Rows given, Repeats repeats,
                                    Strays strays = Strays::rejected) {
  const int rows = given.capacity;
  return grid.with_key_type([&]<class Key>(Key) {
    const auto indices = copy_onto_grid(device, grid, source);
    auto keys = allocate<Key>(device, rows);
    auto order = allocate<std::int32_t>(device, rows);
    const FirstFault faults(device);
    const auto packing = [&] {
      return PackIndices<Key>{grid,        given,         indices.data(), keys.get(),
                              order.get(), faults.view(), strays};
    };
    for_each(device, rows, packing());
    sort_by_key(device, keys, order, rows, grid.key_bits());
    if (repeats == Repeats::rejected) {
      const auto cells = static_cast<Key>(grid.cells());
      for_each(device, rows, FindRepeats<Key>{cells, keys.get(), order.get(), faults.view()});
    }
    const auto report = allocate_zeros<std::int32_t>(device, IndexReport::size);
    for_each(device, 1, WriteIndexReport<Key>{packing(), report.get()});
    return UncheckedCells<Device>{{grid, {rows}, indices, keys, order}, report};
  });
}

/// The check of such cells.
template <class Device>
PendingCheck bad_row_check(std::string_view operation, const UncheckedCells<Device>& unchecked) {
  return {unchecked.report, IndexReport::size,
          [operation, grid = unchecked.cells.grid](const std::int32_t* words) {
            IndexReport::raise(operation, grid, words);
          }};
}

/// By the quicker of the two ways. A repeat is a fault.
template <class Device>
UncheckedCells<Device> unchecked_cells(std::string_view operation,
                                       const Tensor<const std::int32_t, 2, Device>& source,
                                       const Grid& grid) {
  const int rows = checked_index_rows(operation, source.shape(), grid.dimensions());
  const Device& device = source.device();
  require_no_capture(operation, device, "build Coordinates with a count");
  if constexpr (MapsCells<Device>) {
    if (suits_cell_map(device, grid.key_bits(), grid.cells(), rows)) {
      auto mapped = map_indices(operation, copy_onto_grid(device, grid, source), grid, Rows{rows});
      mapped.cells.rows = {rows};
      return mapped;
    }
  }
  return sort_indices(device, source, grid, {rows}, Repeats::rejected);
}

/// Waits once.
template <class Device>
Cells<Device> cells_from_indices(std::string_view operation,
                                 const Tensor<const std::int32_t, 2, Device>& source,
                                 const Grid& grid) {
  auto unchecked = unchecked_cells(operation, source, grid);
  raise_or_defer(operation, source.device(), bad_row_check(operation, unchecked));
  return {share(std::move(unchecked.cells))};
}

/// Whether the row at a position in key order is in use.
struct InUse {
  Rows rows;
  const std::int32_t* order;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t i) const { return order[i] < rows.count(); }
};

/// Of the `given` rows it keeps those before the first bad one.
template <class Device>
UncheckedCells<Device> sort_good_rows(std::string_view operation,
                                      const Tensor<const std::int32_t, 2, Device>& source,
                                      const Grid& grid, Rows given) {
  const Device& device = source.device();
  auto unchecked = sort_indices(device, source, grid, given, Repeats::rejected);
  CellSet<Device>& cells = unchecked.cells;
  cells.rows.device_count = {unchecked.report, unchecked.report.get() + IndexReport::good_rows};
  const Selection kept = select_where(operation, device, given.capacity,
                                      InUse{cells.rows.view(), cells.order.get()}, given.capacity);
  cells.keys = grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
    return pick(device, kept, cells.template keys_as<Key>());
  });
  cells.order = pick(device, kept, cells.order.get());
  return unchecked;
}

/// Does not wait. Of the first `count` rows it keeps those before the first bad one.
template <class Device>
Cells<Device> cells_from_counted_indices(std::string_view operation,
                                         const Tensor<const std::int32_t, 2, Device>& source,
                                         const Grid& grid,
                                         const Tensor<const std::int32_t, 1, Device>& count) {
  const Device& device = source.device();
  const int capacity = checked_index_rows(operation, source.shape(), grid.dimensions());
  check_count(operation, "the indices are", device, count);
  const RowCount given = counted_rows(device, capacity, count);
  auto unchecked = sort_good_rows(operation, source, grid, given.view());
  const PendingChecks bad_row(bad_row_check(operation, unchecked));
  return {share(std::move(unchecked.cells)), bad_row.after(count_check(operation, "rows", given))};
}

/// The same by the quicker way, for a pass that is void after a bad row: it may then keep none.
template <class Device>
UncheckedCells<Device> cells_without_wait(std::string_view operation,
                                          const Tensor<const std::int32_t, 2, Device>& source,
                                          const Grid& grid, const std::int32_t* count) {
  const Rows given{checked_index_rows(operation, source.shape(), grid.dimensions()), count};
  if constexpr (MapsCells<Device>) {
    const Device& device = source.device();
    if (suits_cell_map(device, grid.key_bits(), grid.cells(), given.capacity))
      return map_indices(operation, copy_onto_grid(device, grid, source), grid, given);
  }
  return sort_good_rows(operation, source, grid, given);
}

}  // namespace spvox::detail
