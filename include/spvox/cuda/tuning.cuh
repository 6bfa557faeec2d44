// Which tile a layer gets, from timings of float and Half on an H100. The other types follow
// the one of their size. No choice here changes a result.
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

/// A layer takes the first row of its table that it has the channels for, and for which it makes
/// enough blocks for each multiprocessor.
template <class Shape, int MinChannels, int MinBlocksInTenths>
struct TileRow {
  using Tile = Shape;

  static bool suits(const CudaContext& gpu, int rows, const FilterShape& filter) {
    const std::int64_t blocks = std::int64_t{ceil_div(rows, Tile::rows)} *
                                ceil_div(filter.group_outputs, Tile::cols) * filter.groups;
    return filter.group_outputs >= MinChannels &&
           10 * blocks >= std::int64_t{MinBlocksInTenths} * gpu.multiprocessors &&
           Tile::shared_bytes(taps_per_word) <= gpu.max_shared_bytes;
  }
};

template <class... Rows>
struct TileTable {};

// A larger tile reads less for each product, but a block hides little of its own latency. So large
// tiles come first, and a small layer falls through to one that still fills the GPU.
//
// clang-format off
template <class T>
using Tiles = std::conditional_t<sizeof(T) == 2, TileTable<
    //           block     warp    stages, blocks   channels  blocks/SM x 10
    TileRow<Tile<128, 64,  64, 32,   2, 3>,          97,      25>,
    TileRow<Tile< 64, 64,  32, 32,   3, 4>,          33,      20>,
    TileRow<Tile<128, 32,  32, 32,   2, 3>,          17,      25>,
    TileRow<Tile< 64, 32,  16, 32,   3, 4>,          17,      22>,
    TileRow<Tile< 32, 32,  16, 32,   3, 8>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 4>,           1,       0>>,
  std::conditional_t<sizeof(T) == 4, TileTable<
    TileRow<Tile< 64, 64,  32, 32,   3, 4>,          33,      20>,
    TileRow<Tile< 64, 32,  16, 32,   3, 4>,          17,      22>,
    TileRow<Tile< 32, 32,  16, 16,   4, 5>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 4>,           1,       0>>,
  TileTable<  // double, whose sums take twice the registers
    TileRow<Tile< 64, 32,  16, 32,   3, 2>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 3>,           1,       0>>>>;
// clang-format on

/// Calls `body(Tile{})` with the tile for `rows` outputs of `filter`. The last row suits any layer.
template <class... Rows, class Body>
void with_tile(TileTable<Rows...> /*table*/, const CudaContext& gpu, int rows,
               const FilterShape& filter, const Body& body) {
  static_cast<void>(
      ((Rows::suits(gpu, rows, filter) && (body(typename Rows::Tile{}), true)) || ...));
}

}  // namespace spvox::detail
