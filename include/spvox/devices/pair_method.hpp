// A setting of `Cuda`.
#pragma once

#include <cstdint>

namespace spvox {

/// How a GPU finds voxels, outputs and pairs. The results are the same.
enum class PairMethod : std::uint8_t {
  /// A bitmap of the grid where that is small enough for the rows, and else as `sort`.
  automatic,
  /// A hash set, sorted keys and binary search, whose time and memory do not depend on the grid.
  sort,
};

}  // namespace spvox
