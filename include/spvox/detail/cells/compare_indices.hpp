// Finds out, with no wait, whether indices that their owner may change still equal some cells.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/first_fault.hpp"

namespace spvox::detail {

/// Called for each row. It notes the first that differs.
template <class Index>
struct CompareIndices {
  const Index* indices;
  const std::int32_t* cells;
  int columns;
  FirstFault::View faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    bool differs = false;
    for (std::int64_t at = row * columns; at < (row + 1) * columns; ++at)
      differs |= indices[at] != cells[at];
    if (differs) faults.note(row);
  }
};

}  // namespace spvox::detail
