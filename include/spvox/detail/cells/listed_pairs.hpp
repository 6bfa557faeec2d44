// Pairs that the caller lists, for a kernel of any shape or for rows that have no cells.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/detail/cells/pairs.hpp"
#include "spvox/detail/kernel/first_fault.hpp"

namespace spvox::detail {

struct NumberRows {
  std::uint32_t* keys;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    keys[row] = static_cast<std::uint32_t>(row);
  }
};

/// Cells in a line, one for each row.
template <class Device>
Cells<Device> numbered_cells(const Device& device, int rows) {
  const auto keys = allocate<std::uint32_t>(device, rows);
  for_each(device, rows, NumberRows{keys.get()});
  const Grid line{1, Axes::repeat(1, greater(rows, 1))};
  return {share(cells_from_keys<std::uint32_t>(device, line, {keys, RowCount{rows}}))};
}

/// Finds the first output that reads each input through each tap. Once that has run, the same
/// functor `checks` that no entry is out of range or comes second.
struct FindReaders {
  Matrix<const std::int32_t> neighbors;
  int inputs;
  std::uint32_t* readers;  // [inputs, taps], which starts as -1
  FirstFault::View fault;
  bool checks = false;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t input = neighbors.data[i];
    const auto output = static_cast<std::uint32_t>(i / neighbors.pitch);
    if (input == -1) return;
    if (input < 0 || input >= inputs) return fault.note(output);
    std::uint32_t& reader = readers[input * neighbors.pitch + i % neighbors.pitch];
    if (!checks) {
      atomic_min(reader, output);
    } else if (reader != output) {
      fault.note(output);
    }
  }
};

/// `neighbors` is `[outputs, taps]`: a row below `inputs`, or -1. Waits.
template <class Device>
Pairs<Device> listed_pairs(std::string_view operation,
                           const Tensor<const std::int32_t, 2, Device>& neighbors, int inputs) {
  require_at_least(operation, "the number of input rows", inputs, 0);
  if (neighbors.extent(1) < 1 || neighbors.extent(1) > max_taps)
    fail(operation, "the table must have 1 to ", max_taps, " taps, got ", neighbors.extent(1));
  const Device& device = neighbors.device();
  const auto taps = static_cast<int>(neighbors.extent(1));
  const int outputs = checked_rows(operation, neighbors.extent(0), "rows");

  const std::int64_t entries = std::int64_t{inputs} * taps;
  const auto readers = allocate<std::uint32_t>(device, entries);
  fill_bytes(device, readers.get(), 0xff, entries * sizeof(std::uint32_t));
  const FirstFault fault(device);
  for (const bool checks : {false, true}) {
    for_each(device, neighbors.size(),
             FindReaders{{neighbors.data(), taps}, inputs, readers.get(), fault.view(), checks});
  }
  std::uint32_t row = 0;
  download(device, &row, fault.view().position, sizeof row);
  if (row != FirstFault::none) {
    fail(operation, "row ", row, " of the table has an entry outside -1 to ", inputs - 1,
         ", or one that an earlier row has at that tap; a tap may read each input once");
  }

  Pairs<Device> pairs{numbered_cells(device, inputs), numbered_cells(device, outputs),
                      Window{ConvKind::regular, Axes::repeat(1, taps)}, nullptr};
  pairs.table = share(table_from_list(*pairs.output, pairs.window, neighbors.data()));
  pairs.reversed = share(table_from_list(*pairs.input, pairs.window,
                                         reinterpret_cast<const std::int32_t*>(readers.get())));
  return pairs;
}

}  // namespace spvox::detail
