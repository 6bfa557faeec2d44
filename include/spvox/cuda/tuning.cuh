// Which tile a layer gets, from timings of float and Half on an H100. The other narrow types follow
// Half. No choice here changes a result.
//
// Build a new tile for sm_75 too: nvcc 13.0 never finishes Tile<128, 16, 32, 16, 2, 4> of Half
// there.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/conv_problem.hpp"
#include "spvox/cuda/context.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

/// Calls `body(Tile{})` with the tile for `rows` outputs of `filter`.
///
/// A larger tile reads less for each product, but a block hides little of its own latency. So a
/// layer gets the largest tile that still makes a few blocks for every multiprocessor.
template <class T, class Body>
void with_tile(const CudaContext& gpu, int rows, const FilterShape& filter, const Body& body) {
  const int channels = filter.group_outputs;
  const auto use = [&]<class Shape>(Shape tile, int min_channels, double min_blocks_each) {
    const std::int64_t blocks =
        std::int64_t{ceil_div(rows, Shape::rows)} * ceil_div(channels, Shape::cols) * filter.groups;
    const bool suits = channels >= min_channels &&
                       static_cast<double>(blocks) >= min_blocks_each * gpu.multiprocessors &&
                       Shape::shared_bytes(taps_per_word) <= gpu.max_shared_bytes;
    if (suits) body(tile);
    return suits;
  };
  if constexpr (std::is_same_v<T, double>) {
    // Its sums take twice the registers.
    if (use(Tile<64, 32, 16, 32, 3, 2>{}, 17, 0)) return;
    body(Tile<64, 16, 16, 16, 3, 3>{});
  } else {
    if constexpr (is_narrow<T>) {
      if (use(Tile<128, 64, 64, 32, 2, 3>{}, 97, 2.5)) return;
    }
    if (use(Tile<64, 64, 32, 32, 3, 4>{}, 33, 2)) return;
    if (use(Tile<128, 32, 32, 32, 2, 3>{}, 17, 2.5)) return;
    if (use(Tile<64, 32, 16, 32, 3, 4>{}, 17, 2.2)) return;
    if (use(Tile<32, 32, 16, 32, 3, 8>{}, 17, 0)) return;
    body(Tile<64, 16, 16, 16, 3, 4>{});
  }
}

}  // namespace spvox::detail
