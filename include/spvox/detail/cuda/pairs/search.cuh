// Finds the input row of every output and tap, by binary search in the sorted keys.
#pragma once

#include <cstdint>

#include "spvox/detail/cells/fixed_axes.hpp"
#include "spvox/detail/cuda/pairs/table.cuh"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// Several searches in one thread share its set-up and overlap their loads.
inline constexpr int columns_per_thread = 3;

/// The input cells that one column of one output reads. They lie on one line of the grid.
template <class Key, int Dim>
class Column {
 public:
  Column() = default;

  SPVOX_HOST_DEVICE Column(const FixedGrid<Dim>& input, const FixedWindow<Dim>& window,
                           const Extents<Dim>& offset, const FixedIndex<Dim>& output)
      : line_(static_cast<Key>(output.sample)),
        start_(output.position[Dim - 1] * window.stride[Dim - 1] + offset[Dim - 1]),
        step_(window.dilation[Dim - 1]),
        length_(input.shape[Dim - 1]),
        in_grid_(true) {
    for (int axis = 0; axis < Dim - 1; ++axis) {
      const int position = output.position[axis] * window.stride[axis] + offset[axis];
      in_grid_ &= within(position, input.shape[axis]);
      line_ = input.append(line_, axis, position);
    }
    line_ = input.append(line_, Dim - 1, 0);
  }

  /// False if the whole line lies in the padding; its keys mean nothing then.
  [[nodiscard]] SPVOX_HOST_DEVICE bool in_grid() const { return in_grid_; }

  [[nodiscard]] SPVOX_HOST_DEVICE bool in_grid(int tap) const {
    return in_grid_ & within(start_ + tap * step_, length_);
  }

  /// A tap in the padding gets the key at the nearer end of the line. So keys never decrease from
  /// tap to tap, nor from one sorted output to the next.
  [[nodiscard]] SPVOX_HOST_DEVICE Key key(int tap) const {
    return line_ + static_cast<Key>(lesser(greater(start_ + tap * step_, 0), length_ - 1));
  }

 private:
  SPVOX_HOST_DEVICE static bool within(int position, int extent) {
    return static_cast<unsigned>(position) < static_cast<unsigned>(extent);
  }

  Key line_;
  int start_;
  int step_;
  int length_;
  bool in_grid_;
};

template <class Key, int Dim>
struct NeighborSearch {
  FixedWindow<Dim> window;
  FixedGrid<Dim> grid;  // the input's
  Rows input_rows;
  Rows output_rows;
  const Key* keys;            // [input rows]
  const std::int32_t* order;  // [input rows], or null
  FixedIndices<Dim> outputs;
  std::int32_t* neighbors;  // [output rows, taps]
  std::uint32_t* masks;     // [output rows, words]

  /// Calls `found(tap, input row or -1)` for the taps `[begin, end)` of `columns_per_thread`
  /// columns of one output. The caller ignores the taps of columns that do not exist.
  template <class Found>
  __device__ void match(int row, int first_column, int begin, int end, const Found& found) const {
    const int inputs = input_rows.count();
    const FixedIndex<Dim> output = outputs[row];

    Column<Key, Dim> columns[columns_per_thread];
    Key first_keys[columns_per_thread];
    Extents<Dim> offset = window.column_offset(first_column);
    SPVOX_UNROLL
    for (int i = 0; i < columns_per_thread; ++i, window.next_column(offset)) {
      columns[i] = {grid, window, offset, output};
      first_keys[i] = columns[i].key(begin);
    }
    int at[columns_per_thread];
    lower_bounds(keys, inputs, first_keys, at);

    const auto key_at = [&](int position) { return position < inputs ? keys[position] : ~Key{0}; };
    const auto row_at = [&](int position) { return order ? order[position] : position; };
#pragma unroll 1
    for (int tap = begin; tap < end; ++tap) {
      Key held[columns_per_thread];
      SPVOX_UNROLL
      for (int i = 0; i < columns_per_thread; ++i) held[i] = key_at(at[i]);
      SPVOX_UNROLL
      for (int i = 0; i < columns_per_thread; ++i) {
        const Key key = columns[i].key(tap);
        const bool in_grid = columns[i].in_grid(tap);
        while (in_grid && held[i] < key) held[i] = key_at(++at[i]);  // only under dilation
        const bool hit = in_grid && held[i] == key;
        found((first_column + i) * window.column_taps() + tap, hit ? row_at(at[i]) : -1);
        at[i] += hit;
      }
    }
  }
};

inline constexpr int max_search_warps = 4;
inline constexpr int max_search_threads = max_search_warps * warp_size;

/// A block takes 32 outputs and one word of taps. While searching, a lane is an output, so a warp's
/// searches take nearly the same path. While writing, a lane is a tap.
template <class Key, int Dim>
static __global__ void __launch_bounds__(max_search_threads)
    search_neighbors_kernel(NeighborSearch<Key, Dim> search) {
  begin_short_kernel();
  __shared__ std::int32_t found[taps_per_word][warp_size + 1];  // padded for the transposition

  const int first_row = static_cast<int>(blockIdx.x) * warp_size;
  const int rows = lesser(warp_size, search.output_rows.count() - first_row);
  if (rows <= 0) return;
  const int warps = static_cast<int>(blockDim.x / warp_size);
  const int taps = search.window.taps;
  const int first_tap = static_cast<int>(blockIdx.y) * taps_per_word;
  const int end_tap = lesser(first_tap + taps_per_word, taps);
  const int height = search.window.column_taps();

  const int first_column = first_tap == 0 ? 0 : first_tap / height;
  // A word within one long column walks only its own part of it.
  const int column_start = first_column * height;
  const bool within = end_tap - column_start <= height;
  const int begin = within ? first_tap - column_start : 0;
  const int end = within ? end_tap - column_start : height;
  for (int column = first_column + warp_id() * columns_per_thread; column * height < end_tap;
       column += warps * columns_per_thread) {
    const int row = first_row + lesser(lane_id(), rows - 1);
    search.match(row, column, begin, end, [&](int tap, int input) {
      if (first_tap <= tap && tap < end_tap) found[tap - first_tap][lane_id()] = input;
    });
  }
  __syncthreads();

  const bool has_tap = first_tap + lane_id() < end_tap;
  std::int32_t* neighbors =
      search.neighbors + std::int64_t{first_row} * taps + first_tap + lane_id();
  std::uint32_t* masks = search.masks + std::int64_t{first_row} * gridDim.y + blockIdx.y;
#pragma unroll 1
  for (int row = warp_id(); row < rows; row += warps) {
    const int neighbor = has_tap ? found[lane_id()][row] : -1;
    const std::uint32_t mask = __ballot_sync(all_lanes, neighbor >= 0);
    if (has_tap) neighbors[row * taps] = neighbor;
    if (lane_id() == 0) masks[row * gridDim.y] = mask;
  }
}

template <class Key, int Dim>
void search_neighbors(const Cuda& gpu, const NeighborSearch<Key, Dim>& search) {
  const int taps = search.window.taps;
  const int columns = ceil_div(lesser(taps, taps_per_word), search.window.column_taps());
  const int warps = lesser(greater(ceil_div(columns, columns_per_thread), 2), max_search_warps);
  launch(gpu, search_neighbors_kernel<Key, Dim>,
         LaunchShape{.blocks = ceil_div(search.output_rows.capacity, warp_size),
                     .threads = warps * warp_size,
                     .blocks_y = ceil_div(taps, taps_per_word)},
         search);
}

}  // namespace spvox::detail
