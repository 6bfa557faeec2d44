// Which tile a layer gets, from timings of float and Half on an H100. The other types follow
// the one of their size. No choice here changes a result.
//
// Build a new tile for sm_75 too: nvcc 13.0 never finishes Tile<128, 16, 32, 16, 2, 4> of Half
// there.
#pragma once

#include <cstdint>

#include "spvox/cuda/conv/tile.cuh"
#include "spvox/cuda/runtime/gpu_state.hpp"
#include "spvox/kernel/conv_problem.hpp"

namespace spvox::detail {

/// A layer takes the first row of its table that it has the channels for, and for which it makes
/// enough blocks for each multiprocessor.
template <class Shape, int MinChannels, int MinBlocksInTenths>
struct TileRow {
  using Tile = Shape;

  static bool suits(const GpuState& gpu, int rows, const FilterShape& filter) {
    const std::int64_t blocks = std::int64_t{ceil_div(rows, Tile::rows)} *
                                ceil_div(filter.group_outputs, Tile::cols) * filter.groups;
    return filter.group_outputs >= MinChannels &&
           10 * blocks >= std::int64_t{MinBlocksInTenths} * gpu.multiprocessors &&
           Tile::shared_bytes(taps_per_word) <= gpu.max_shared_bytes;
  }
};

template <class... Rows>
struct TileTable {
  static constexpr int size = sizeof...(Rows);
};

/// The tiles for inputs and sums of these sizes.
template <int InputBytes, int SumBytes>
struct TilesBySize {
  static_assert(InputBytes == 0, "spvox: types of these sizes need a table of tiles in tuning.cuh");
};

// A larger tile reads less for each product, but a block hides little of its own latency. So large
// tiles come first, and a small layer falls through to one that still fills the GPU.
//
// clang-format off
template <> struct TilesBySize<2, 4> : TileTable<
    //           block     warp    stages, blocks   channels  blocks/SM x 10
    TileRow<Tile<128, 64,  64, 32,   2, 3>,          97,      25>,
    TileRow<Tile< 64, 64,  32, 32,   3, 4>,          33,      20>,
    TileRow<Tile<128, 32,  32, 32,   2, 3>,          17,      25>,
    TileRow<Tile< 64, 32,  16, 32,   3, 4>,          17,      22>,
    TileRow<Tile< 32, 32,  16, 32,   3, 8>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 4>,           1,       0>> {};
template <> struct TilesBySize<4, 4> : TileTable<
    TileRow<Tile< 64, 64,  32, 32,   3, 4>,          33,      20>,
    TileRow<Tile< 64, 32,  16, 32,   3, 4>,          17,      22>,
    TileRow<Tile< 32, 32,  16, 16,   4, 5>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 4>,           1,       0>> {};
template <> struct TilesBySize<8, 8> : TileTable<  // these sums take twice the registers
    TileRow<Tile< 64, 32,  16, 32,   3, 2>,          17,       0>,
    TileRow<Tile< 64, 16,  16, 16,   3, 3>,           1,       0>> {};
// clang-format on

template <class Types>
using Tiles = TilesBySize<sizeof(typename Types::Input), sizeof(typename Types::Sum)>;

/// Calls `body(Tile{})` with the tile for `rows` outputs of `filter`. The last row suits any layer.
template <class... Rows, class Body>
void with_tile(TileTable<Rows...> /*table*/, const GpuState& gpu, int rows,
               const FilterShape& filter, const Body& body) {
  static_cast<void>(
      ((Rows::suits(gpu, rows, filter) && (body(typename Rows::Tile{}), true)) || ...));
}

}  // namespace spvox::detail
