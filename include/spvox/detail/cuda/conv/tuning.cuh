// Which tile a layer gets, forward and backward. runtime/thresholds.hpp has the other choices.
//
// Rows marked H100 come from timings of float and Half on that card, and the others from counts.
// The other types follow the one of their size. All rows of one forward table give the same bits,
// and the filter alone picks the table. `spvox_tune` prints rows from timings.
//
// Build a new tile for sm_75 too: nvcc 13.0 never finishes Tile<128, 16, 32, 16, 2, 4> of Half
// there.
#pragma once

#include <tuple>

#include "spvox/detail/cuda/conv/gradient_tile.cuh"
#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/runtime/choose_tile.hpp"

namespace spvox::detail {

template <class Shape, int MinChannels, int MinBlocksInTenths>
struct TileRow {
  using Tile = Shape;

  static constexpr TileRule rule{
      {Tile::rows, Tile::cols, Tile::warp_rows, Tile::warp_cols, Tile::stages, Tile::blocks},
      Tile::shared_bytes(taps_per_word),
      MinChannels,
      MinBlocksInTenths};
};

template <class... Rows>
struct TileTable {
  static constexpr int size = sizeof...(Rows);
  using First = typename std::tuple_element_t<0, std::tuple<Rows...>>::Tile;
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
    TileRow<Tile<128, 256, 64, 64,   3, 1>,         193,      30>,
    TileRow<Tile<128, 192, 32, 96,   3, 1>,         129,      30>,
    TileRow<Tile<128, 128, 64, 64,   2, 2>,          97,      30>,
    TileRow<Tile<128,  96, 32, 96,   2, 2>,          65,      20>,
    TileRow<Tile<128,  64, 32, 64,   2, 3>,          33,      25>,
    TileRow<Tile< 64,  64, 32, 32,   3, 4>,          33,      20>,     // H100
    TileRow<Tile<128,  32, 32, 32,   2, 3>,          17,      25>,     // H100
    TileRow<Tile< 64,  32, 16, 32,   3, 4>,          17,      22>,     // H100
    TileRow<Tile< 32,  32, 16, 32,   3, 8>,          17,       0>,     // H100
    TileRow<Tile< 64,  16, 16, 16,   3, 4>,           1,       0>> {}; // H100
template <> struct TilesBySize<1, 4> : TileTable<
    TileRow<Tile<128, 128, 64, 64,   2, 2>,          65,      30>,
    TileRow<Tile<128,  64, 32, 64,   2, 3>,          33,      25>,
    TileRow<Tile<128,  32, 32, 32,   2, 3>,          17,      25>,
    TileRow<Tile< 64,  32, 16, 32,   3, 4>,          17,       0>,
    TileRow<Tile< 64,  16, 16, 16,   3, 4>,           1,       0>> {};
template <> struct TilesBySize<4, 4> : TileTable<
    TileRow<Tile< 64,  64, 32, 32,   3, 4>,          33,      20>,     // H100
    TileRow<Tile< 64,  32, 16, 32,   3, 4>,          17,      22>,     // H100
    TileRow<Tile< 32,  32, 16, 16,   4, 5>,          17,       0>,     // H100
    TileRow<Tile< 64,  16, 16, 16,   3, 4>,           1,       0>> {}; // H100
template <> struct TilesBySize<8, 8> : TileTable<  // these sums take twice the registers
    TileRow<Tile< 64,  32, 16, 32,   3, 2>,          17,       0>,
    TileRow<Tile< 64,  16, 16, 16,   3, 3>,           1,       0>> {};

// For fp16 and bf16 on sm_90a. Most of a wide layer's loads are its weights, so these tiles are as
// tall as the registers allow. Those of which two fit hide each other's start and end.
struct WarpgroupTiles : TileTable<
    //                    block     stages, blocks  channels  blocks/SM x 10
    TileRow<WarpgroupTile<192, 256,   3, 1>,        193,      20>,
    TileRow<WarpgroupTile<192, 192,   4, 1>,        129,      20>,
    TileRow<WarpgroupTile<256, 128,   4, 1>,         97,      40>,
    TileRow<WarpgroupTile<128, 128,   3, 2>,         97,       8>,
    TileRow<WarpgroupTile<128,  96,   3, 2>,         65,       8>,
    TileRow<WarpgroupTile< 64,  64,   4, 3>,          1,       0>> {};
// clang-format on

inline constexpr int least_warpgroup_channels = 65;

template <class Types>
using Tiles = TilesBySize<sizeof(typename Types::Input), sizeof(typename Types::Sum)>;

/// A weight gradient takes the first row that its GPU runs, and whose padded area is within so many
/// tenths of that of the smallest tile.
template <class Shape, int MostAreaInTenths>
struct GradientRow {
  using Tile = Shape;

  static bool suits(const FilterShape& filter) {
    return 10 * gradient_tiles(filter, Tile::outs, Tile::ins) * Tile::outs * Tile::ins <=
           MostAreaInTenths * gradient_tiles(filter, 16, 16) * 16 * 16;
  }
};

template <class T, int ValueBytes = sizeof(T)>
struct GradientTiles;

// clang-format off
template <class T> struct GradientTiles<T, 2> : TileTable<
    //                                   outs  ins  stages, blocks  area x 10
    GradientRow<WarpgroupGradientTile<T, 128, 256,    4, 1>,        11>,
    GradientRow<WarpgroupGradientTile<T, 192, 192,    5, 1>,        11>,
    GradientRow<WarpgroupGradientTile<T, 128, 128,    3, 2>,        14>,
    GradientRow<GradientTile<T, 128>,                               14>,
    GradientRow<GradientTile<T,  96>,                               12>,
    GradientRow<GradientTile<T,  64>,                               14>,
    GradientRow<GradientTile<T,  32>,                               20>,
    GradientRow<GradientTile<T,  16>,                               10>> {};
template <class T> struct GradientTiles<T, 4> : TileTable<
    GradientRow<GradientTile<T,  64>,                               14>,
    GradientRow<GradientTile<T,  32>,                               20>,
    GradientRow<GradientTile<T,  16>,                               10>> {};
template <class T> struct GradientTiles<T, 8> : TileTable<  // larger ones outgrow shared memory
    GradientRow<GradientTile<T,  16>,                               10>> {};
// clang-format on

}  // namespace spvox::detail
