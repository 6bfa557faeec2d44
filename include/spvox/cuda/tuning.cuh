// Which tile a layer gets. No choice here changes a result.
#pragma once

#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

template <class T, class Body>
void with_tile(const CudaContext& gpu, int rows, int channels, const Body& body) {
  (void)gpu;
  (void)rows;
  if (channels <= 16) return body(Tile<64, 16, 16, 16, 3, 5>{});
  if (channels <= 32) return body(Tile<64, 32, 16, 32, 3, 5>{});
  return body(Tile<64, 64, 32, 32, 3, 4>{});
}

}  // namespace spvox::detail
