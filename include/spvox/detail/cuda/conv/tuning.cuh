// Which tile a layer gets, forward and backward. runtime/thresholds.hpp has the other choices.
//
// Rows marked H100 come from timings of float and Half on that card, and the others from counts.
// The other types follow the one of their size. No forward tile changes a result.
//
// Build a new tile for sm_75 too: nvcc 13.0 never finishes Tile<128, 16, 32, 16, 2, 4> of Half
// there.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/runtime/gpu_state.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

/// A layer takes the first row of its table that it has the channels for, and for which it makes
/// enough blocks for each multiprocessor. A wide tile must pad no more than one of 64 channels.
template <class Shape, int MinChannels, int MinBlocksInTenths>
struct TileRow {
  using Tile = Shape;

  static bool fits(const GpuState& gpu) {
    return Tile::shared_bytes(taps_per_word) <= gpu.max_shared_bytes;
  }

  static bool suits(const GpuState& gpu, int rows, int parts, const FilterShape& filter) {
    const int across = ceil_div(filter.group_outputs, Tile::cols);
    const auto blocks = std::int64_t{ceil_div(rows, Tile::rows)} * parts * across * filter.groups;
    return filter.group_outputs >= MinChannels && across * Tile::cols < filter.group_outputs + 64 &&
           10 * blocks >= std::int64_t{MinBlocksInTenths} * gpu.multiprocessors;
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
    TileRow<Tile<128, 256, 64, 64,   3, 1>,         193,      30>,
    TileRow<Tile<128, 128, 64, 64,   2, 2>,          65,      30>,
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
// clang-format on

template <class Types>
using Tiles = TilesBySize<sizeof(typename Types::Input), sizeof(typename Types::Sum)>;

/// Calls `body(Tile{})` with the tile for `rows` outputs of `filter`, whose taps come in `parts`.
/// The last row suits any layer.
template <class... Rows, class Body>
void with_tile(TileTable<Rows...> /*table*/, const GpuState& gpu, int rows, int parts,
               const FilterShape& filter, const Body& body) {
  const std::optional<int> asked = gpu.thresholds.tile;
  int index = 0;
  const auto take = [&]<class Row>(Row) {
    const bool suits = asked ? index++ >= *asked : Row::suits(gpu, rows, parts, filter);
    return suits && Row::fits(gpu) && (body(typename Row::Tile{}), true);
  };
  static_cast<void>((take(Rows{}) || ...));
}

/// The weight gradient splits a tap's pairs until it has this many blocks, or shares this small.
struct SplitSizes {
  int blocks;
  int least_pairs;
};

inline std::int64_t gradient_tiles(const FilterShape& filter, int size) {
  return std::int64_t{filter.groups} * ceil_div(filter.group_outputs, size) *
         ceil_div(filter.group_inputs, size);
}

/// A weight gradient takes the first row whose padded area is within so many tenths of that of the
/// smallest tile.
template <int Size, int MostAreaInTenths, int Blocks, int LeastPairs>
struct GradientRow {
  static constexpr int size = Size;
  static constexpr SplitSizes splits{Blocks, LeastPairs};

  static bool suits(const FilterShape& filter) {
    return 10 * gradient_tiles(filter, Size) * Size * Size <=
           MostAreaInTenths * gradient_tiles(filter, 16) * 16 * 16;
  }
};

template <int ValueBytes>
struct GradientTilesBySize;

// A wide tile leaves a large slice, so it takes more pairs for it.
//
// clang-format off
template <> struct GradientTilesBySize<2> : TileTable<
    //          size  area x 10  blocks  pairs
    GradientRow<128,  14,         512,   1024>,
    GradientRow< 64,  14,        1024,    512>,
    GradientRow< 32,  20,        2048,    512>,
    GradientRow< 16,  10,        2048,    512>> {};
template <> struct GradientTilesBySize<4> : TileTable<
    GradientRow< 64,  14,        1024,    512>,
    GradientRow< 32,  20,        2048,    512>,
    GradientRow< 16,  10,        2048,    512>> {};
template <> struct GradientTilesBySize<8> : TileTable<  // larger ones outgrow shared memory
    GradientRow< 16,  10,        2048,    512>> {};
// clang-format on

inline constexpr SplitSizes depthwise_splits{2048, 512};

template <class T>
using GradientTiles = GradientTilesBySize<sizeof(T)>;

/// Calls `body(Row{})` with the row for `filter`.
template <class... Rows, class Body>
void with_gradient_tile(TileTable<Rows...> /*table*/, const GpuState& gpu,
                        const FilterShape& filter, const Body& body) {
  const std::optional<int> asked = gpu.thresholds.gradient_tile;
  int index = 0;
  static_cast<void>(
      (((asked ? index++ == *asked : Rows::suits(filter)) && (body(Rows{}), true)) || ...));
}

}  // namespace spvox::detail
