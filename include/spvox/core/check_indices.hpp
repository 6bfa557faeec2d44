// Turns a caller's indices into sites, checking their range and that none repeats.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/core/error.hpp"
#include "spvox/core/sites.hpp"

namespace spvox::detail {

template <class Index>
struct IndexType : std::true_type {
  static_assert(std::is_same_v<const Index, const std::int32_t>,
                "spvox: indices are std::int32_t; convert them with .cast<std::int32_t>()");
};

/// True, or a compile error.
template <class Index>
inline constexpr bool require_index_type = IndexType<Index>::value;

/// The number of rows in indices of this shape.
template <int Dim>
int checked_index_rows(std::string_view operation, const Shape<2>& shape) {
  if (shape[1] != 1 + Dim) {
    fail(operation, "indices must have ", 1 + Dim, " columns (the batch index and ", Dim,
         " axes), got the shape ", shape);
  }
  return checked_rows(operation, shape[0], "rows");
}

/// The first fault of each kind, so that the report does not depend on the order of threads.
struct IndexFaults {
  static constexpr std::uint32_t none = ~0U;

  std::uint32_t row_outside;
  std::uint32_t repeated_position;  // in sorted order, of the second of two equal keys
};

template <class Key, int Dim>
struct PackIndices {
  Grid<Dim> grid;
  const std::int32_t* indices;
  Key* keys;
  std::int32_t* order;
  IndexFaults* faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    const std::int32_t* index = indices + row * (1 + Dim);
    const bool inside = grid.column_outside(index) < 0;
    if (!inside) atomic_min(faults->row_outside, static_cast<std::uint32_t>(row));
    keys[row] = inside ? grid.template pack<Key>(index) : static_cast<Key>(grid.cells());
    order[row] = static_cast<std::int32_t>(row);
  }
};

template <class Key>
struct FindRepeats {
  const Key* keys;
  IndexFaults* faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i > 0 && keys[i] == keys[i - 1]) {
      atomic_min(faults->repeated_position, static_cast<std::uint32_t>(i));
    }
  }
};

template <int Dim, class Device>
void report(std::string_view operation, const Sites<Dim, Device>& sites, IndexFaults faults) {
  const auto index_of = [&](std::int64_t row) {
    return sites.indices.slice(row, row + 1).to_vector();
  };
  if (const std::uint32_t row = faults.row_outside; row != IndexFaults::none) {
    const auto index = index_of(row);
    const int column = sites.grid.column_outside(index.data());
    if (column == 0) {
      fail(operation, "row ", row, " has batch index ", index[0], ", outside a batch_size of ",
           sites.grid.batch_size, "; samples count from 0");
    }
    fail(operation, "row ", row, " has ", axis_name<Dim>(column - 1), " = ", index[column],
         ", outside the grid ", sites.grid.shape, "; drop the row or change the grid");
  }
  if (faults.repeated_position != IndexFaults::none) {
    const std::int32_t* second = sites.order.get() + faults.repeated_position;
    const std::int32_t row = fetch(sites.device(), second);
    fail(operation, "rows ", fetch(sites.device(), second - 1), " and ", row, " are both at ",
         index_of(row), "; use merge_duplicates to make them one");
  }
}

/// Sites with repeats serve only to be merged.
enum class Repeats : std::uint8_t { rejected, allowed };

/// Copies `source`, so that the caller cannot change what has been checked. Waits once.
template <int Dim, class Device>
Sites<Dim, Device> sites_from_indices(std::string_view operation, const Device& device,
                                      const Tensor<const std::int32_t, 2, Device>& source,
                                      const Grid<Dim>& grid, Repeats repeats = Repeats::rejected) {
  const int rows = checked_index_rows<Dim>(operation, source.shape());
  return grid.with_key_type([&]<class Key>(Key) {
    const auto indices = source.to(device);
    auto keys = allocate<Key>(device, rows);
    auto order = allocate<std::int32_t>(device, rows);
    const auto faults = allocate<IndexFaults>(device, 1);
    fill_bytes(device, faults.get(), 0xff, sizeof(IndexFaults));
    for_each(device, rows,
             PackIndices<Key, Dim>{grid, indices.data(), keys.get(), order.get(), faults.get()});
    sort_by_key(device, keys, order, rows, grid.key_bits());
    if (repeats == Repeats::rejected) {
      for_each(device, rows, FindRepeats<Key>{keys.get(), faults.get()});
    }
    Sites<Dim, Device> sites{grid, {rows}, indices, keys, order};
    report(operation, sites, fetch(device, faults.get()));
    return sites;
  });
}

}  // namespace spvox::detail
