// Whether rows may share a cell.
#pragma once

#include <cstdint>

namespace spvox {

/// Where rows share a cell, a window reads their sum, and pooling sees them all. A submanifold or
/// an inverse layer writes to each of them, and the centre of a submanifold convolution reads each
/// row itself. Other layers with a window give one row for each cell.
enum class Repeats : std::uint8_t { rejected, allowed };

}  // namespace spvox
