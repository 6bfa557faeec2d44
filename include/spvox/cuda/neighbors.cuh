// Finds the input row of every output and tap, by binary search in the sorted keys.
#pragma once

#include <cstdint>

#include "spvox/core/rows.hpp"
#include "spvox/core/window.hpp"
#include "spvox/cuda/launch.cuh"

namespace spvox::detail {

/// Taps are handled a word at a time: one bit of a mask, and one lane of a warp, for each.
inline constexpr int taps_per_word = 32;

template <class Key, int Dim>
struct NeighborSearch {
  Window<Dim> window;
  Grid<Dim> grid;  // the input's
  Rows input_rows;
  Rows output_rows;
  const Key* keys;              // [input rows]
  const std::int32_t* order;    // [input rows], or null
  const std::int32_t* outputs;  // [output rows, 1 + Dim]
  std::int32_t* neighbors;      // [output rows, taps]
  std::uint32_t* masks;         // [output rows, words]

  /// Calls `found(tap, input row or -1)` for the taps `[begin, end)` of one column of one output.
  template <class Found>
  __device__ void match(int row, int column_index, int begin, int end, const Found& found) const {
    const Column<Key, Dim> column(grid, window, window.column_offset(column_index),
                                  outputs + std::int64_t{row} * (1 + Dim));
    const int inputs = input_rows.count();
    int at = column.in_grid() ? lower_bound(keys, inputs, column.key(begin)) : inputs;
#pragma unroll 1
    for (int tap = begin; tap < end; ++tap) {
      const Key key = column.key(tap);
      while (at < inputs && keys[at] < key) ++at;  // moves only under dilation
      int input = -1;
      if (at < inputs && keys[at] == key && column.in_grid(tap)) {
        input = order ? order[at] : at;
        ++at;
      }
      found(tap, input);
    }
  }
};

inline constexpr int max_search_warps = 16;

/// A block takes 32 outputs and one word of taps. While searching, a warp is one column of the 32
/// outputs, whose searches take nearly the same path. While writing, it is the taps of one output.
template <class Key, int Dim>
static __global__ void __launch_bounds__(max_search_warps* warp_size)
    find_neighbors_kernel(NeighborSearch<Key, Dim> search) {
  __shared__ std::int32_t found[taps_per_word][warp_size + 1];  // padded for the transposition

  const int first_row = static_cast<int>(blockIdx.x) * warp_size;
  const int rows = lesser(warp_size, search.output_rows.count() - first_row);
  if (rows <= 0) return;
  const int warps = static_cast<int>(blockDim.x) / warp_size;
  const int taps = search.window.taps();
  const int first_tap = static_cast<int>(blockIdx.y) * taps_per_word;
  const int end_tap = lesser(first_tap + taps_per_word, taps);
  const int height = search.window.column_taps();

  if (lane_id() < rows) {
    for (int column = first_tap / height + warp_id(); column * height < end_tap; column += warps) {
      const int start = column * height - first_tap;  // negative if it began in the word before
      search.match(first_row + lane_id(), column, greater(-start, 0),
                   lesser(end_tap - column * height, height),
                   [&](int tap, int input) { found[start + tap][lane_id()] = input; });
    }
  }
  __syncthreads();

  const int tap = first_tap + lane_id();
  for (int i = warp_id(); i < rows; i += warps) {
    const std::int64_t row = first_row + i;
    const int neighbor = tap < end_tap ? found[lane_id()][i] : -1;
    const std::uint32_t mask = __ballot_sync(all_lanes, neighbor >= 0);
    if (tap < end_tap) search.neighbors[row * taps + tap] = neighbor;
    if (lane_id() == 0) search.masks[row * gridDim.y + blockIdx.y] = mask;
  }
}

template <class Key, int Dim>
void find_neighbors(const Cuda& gpu, const NeighborSearch<Key, Dim>& search) {
  const int taps = search.window.taps();
  const int columns = ceil_div(lesser(taps, taps_per_word), search.window.column_taps());
  launch(gpu, find_neighbors_kernel<Key, Dim>,
         {.blocks = ceil_div(search.output_rows.capacity, warp_size),
          .threads = lesser(greater(columns, 4), max_search_warps) * warp_size,
          .blocks_y = ceil_div(taps, taps_per_word)},
         search);
}

}  // namespace spvox::detail
