// Which tile a layer gets. No choice here changes a result.
#pragma once

#include <cstdint>

#include "spvox/cuda/context.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

/// Calls `body(Tile{})` with the tile for an output of `rows` by `channels`.
template <class T, class Body>
void with_tile(const CudaContext& gpu, int rows, int channels, const Body& body) {
  // A larger tile reads the weights less often, but must leave work for every multiprocessor.
  const auto suits = [&]<class Large>(Large) {
    const std::int64_t blocks =
        std::int64_t{ceil_div(rows, Large::rows)} * ceil_div(channels, Large::cols);
    return blocks >= 2 * gpu.multiprocessors &&
           Large::shared_bytes(taps_per_word) <= gpu.max_shared_bytes;
  };
  if (channels <= 16) return body(Tile<64, 16, 16, 16, 3, 4>{});
  if (channels <= 32) return body(Tile<64, 32, 16, 32, 3, 4>{});
  if (const Tile<128, 64, 64, 32, 2, 2> large; suits(large)) return body(large);
  return body(Tile<64, 64, 32, 32, 3, 4>{});
}

}  // namespace spvox::detail
