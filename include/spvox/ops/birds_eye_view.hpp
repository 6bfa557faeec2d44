// The dense map that detection heads take.
#pragma once

#include <cstdint>

#include "spvox/core/sparse_tensor.hpp"

namespace spvox {

/// `[batch, channels * depth, height, width]`, where channel `c` at depth `z` is `c * depth + z`.
/// `x` is a sparse tensor of three dimensions, and may be tracked.
template <class Sparse>
[[nodiscard]] auto birds_eye_view(const Sparse& x) {
  const Extents<3>& shape = x.shape();
  return x.dense().template reshape<4>(
      {x.batch_size(), std::int64_t{x.channels()} * shape[0], shape[1], shape[2]});
}

}  // namespace spvox
