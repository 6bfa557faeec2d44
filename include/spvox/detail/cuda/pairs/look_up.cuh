// Finds the input row of every output and tap in the map of the input.
//
// The cells of a column are neighbouring bits, and those that are active have consecutive ranks. So
// the word under a column, and at times the next, answers all its taps.
#pragma once

#include <cstdint>

#include "spvox/detail/cells/fixed_axes.hpp"
#include "spvox/detail/cuda/jobs.cuh"
#include "spvox/detail/cuda/pairs/cell_map.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"

namespace spvox::detail {

/// A thread reads this many columns at once, so that their loads overlap.
inline constexpr int columns_together = 3;

/// A column must lie within two words of the map, and those read at once within a word of taps.
inline bool suits_look_up(const Window& window) {
  const int last = window.dimensions() - 1;
  return window.span(last) <= word_bits && window.kernel[last] * columns_together <= taps_per_word;
}

template <int Dim>
struct NeighborLookUp {
  static constexpr int threads = 128;

  FixedWindow<Dim> window;
  FixedGrid<Dim> grid;  // the input's
  Rows input_rows;
  Rows output_rows;
  int words;
  int span;  // of a column, in cells
  CellMapView map;
  const std::int32_t* order;  // [input rows], or null
  FixedIndices<Dim> outputs;
  std::int32_t* neighbors;  // [output rows, taps]
  std::uint32_t* masks;     // [output rows, words]

  [[nodiscard]] int blocks() const { return ceil_div(output_rows.capacity, threads); }
};

/// The cells under a column: a bit for each, and the rank of the first that is active.
struct ColumnBits {
  std::uint32_t bits;
  int first_rank;
};

/// Reads the columns of one output in turn. After the last it starts again.
template <int Dim>
class ColumnReader {
 public:
  __device__ ColumnReader(const NeighborLookUp<Dim>& job, int row)
      : window_(job.window), grid_(job.grid), map_(job.map) {
    const FixedIndex<Dim> output = job.outputs[row];
    sample_ = output.sample;
    SPVOX_UNROLL
    for (int axis = 0; axis < Dim; ++axis) {
      corner_[axis] = output.position[axis] * window_.stride[axis];
      offset_[axis] = -window_.padding[axis];
    }
    const int start = corner_[Dim - 1] + offset_[Dim - 1];
    first_ = greater(start, 0);
    cells_ = lesser(start + job.span, grid_.shape[Dim - 1]) - first_;
    skipped_ = (first_ - start) % word_bits;
  }

  __device__ void read(ColumnBits (&columns)[columns_together]) {
    std::uint32_t keys[columns_together];
    bool in_grid[columns_together];
    SPVOX_UNROLL
    for (int i = 0; i < columns_together; ++i, window_.next_column(offset_)) {
      in_grid[i] = cells_ > 0;
      keys[i] = sample_;
      SPVOX_UNROLL
      for (int axis = 0; axis < Dim - 1; ++axis) {
        const int position = corner_[axis] + offset_[axis];
        in_grid[i] &= static_cast<unsigned>(position) < static_cast<unsigned>(grid_.shape[axis]);
        keys[i] = grid_.append(keys[i], axis, position);
      }
      keys[i] = grid_.append(keys[i], Dim - 1, first_);
    }

    // The words of each column's first and last cell.
    std::uint32_t ends[2 * columns_together];
    SPVOX_UNROLL
    for (int i = 0; i < 2 * columns_together; ++i)
      ends[i] = in_grid[i / 2] ? keys[i / 2] + i % 2 * (cells_ - 1) : 0;
    RankedWord words[2 * columns_together];
    map_.words_of(ends, words);

    const std::uint32_t wanted = ~0U >> (word_bits - cells_) % word_bits;
    SPVOX_UNROLL
    for (int i = 0; i < columns_together; ++i) {
      const RankedWord low = words[2 * i];
      const RankedWord high = words[2 * i + 1];
      const std::uint32_t bits = __funnelshift_r(low.bits, high.bits, keys[i]) & wanted;
      columns[i] = {in_grid[i] ? bits << skipped_ : 0,
                    low.bits != 0 ? low.bits_before(keys[i]) : high.before};
    }
  }

 private:
  // Copies, since a job's own fields cost a load at each use.
  FixedWindow<Dim> window_;
  FixedGrid<Dim> grid_;
  CellMapView map_;
  Extents<Dim> offset_;
  Extents<Dim> corner_;
  int sample_;
  int first_;         // on the last axis, the first cell of a column that is in the grid,
  int cells_;         // how many are,
  unsigned skipped_;  // and how many lie before them
};

/// Writes the input of each tap of the next columns, or -1, and gives a bit for each that it found.
template <int Dim>
__device__ std::uint32_t stage_columns(ColumnReader<Dim>& reader, int height, int dilation,
                                       int inputs, std::int32_t* staged) {
  ColumnBits columns[columns_together];
  reader.read(columns);
  std::uint32_t mask = 0;
#pragma unroll 1
  for (int k = 0; k < height; ++k) {
    const std::uint32_t cell = 1U << k * dilation;
    SPVOX_UNROLL
    for (int i = 0; i < columns_together; ++i) {
      const int rank = columns[i].first_rank + __popc(columns[i].bits & (cell - 1));
      const bool found = (columns[i].bits & cell) != 0 && rank < inputs;
      staged[i * height + k] = found ? rank : -1;
      mask |= unsigned{found} << (i * height + k);
    }
  }
  return mask;
}

__device__ inline void ranks_to_rows(const std::int32_t* order, std::int32_t* staged, int taps) {
#pragma unroll 4
  for (int tap = 0; tap < taps; ++tap) staged[tap] = staged[tap] < 0 ? -1 : order[staged[tap]];
}

/// While looking, a lane is an output. While writing a round of up to 32 taps, a lane is a tap.
template <int Dim>
static __global__ void __launch_bounds__(NeighborLookUp<Dim>::threads)
    look_up_neighbors_kernel(const Jobs<NeighborLookUp<Dim>> jobs) {
  begin_short_kernel();
  constexpr int threads = NeighborLookUp<Dim>::threads;
  __shared__ std::int32_t staged[threads][taps_per_word + 1];  // padded for the transposition

  const auto [job, block] = jobs.of_this_block();
  const int first_row = block * threads + warp_id() * warp_size;
  const int rows = lesser(warp_size, job.output_rows.count() - first_row);
  if (rows <= 0) return;
  const int row = first_row + lesser(lane_id(), rows - 1);
  const int inputs = job.input_rows.count();  // after an overflow, the map has more
  const int taps = job.window.taps;
  const int height = job.window.column_taps();
  const int dilation = job.window.dilation[Dim - 1];

  ColumnReader<Dim> reader(job, row);
  std::uint32_t* masks = job.masks + std::int64_t{row} * job.words;
  std::uint64_t unwritten = 0;  // the bits of the mask since its last whole word
#pragma unroll 1
  for (int first_tap = 0, held = 0; first_tap < taps; first_tap += held) {
    std::uint32_t mask = 0;
#pragma unroll 1
    for (held = 0; first_tap + held < taps && held + columns_together * height <= taps_per_word;
         held += columns_together * height) {
      mask |= stage_columns(reader, height, dilation, inputs, staged[thread_id()] + held) << held;
    }
    held = lesser(held, taps - first_tap);

    if (job.order) ranks_to_rows(job.order, staged[thread_id()], held);

    const int place = first_tap % taps_per_word;
    unwritten |= std::uint64_t{mask & ~0U >> (taps_per_word - held)} << place;
    if (place + held >= taps_per_word) {
      if (lane_id() < rows) *masks++ = static_cast<std::uint32_t>(unwritten);
      unwritten >>= taps_per_word;
    }
    __syncwarp();
    if (lane_id() < held) {
      std::int32_t* target = job.neighbors + std::int64_t{first_row} * taps + first_tap + lane_id();
#pragma unroll 8
      for (int i = 0; i < rows; ++i, target += taps)
        *target = staged[warp_id() * warp_size + i][lane_id()];
    }
    __syncwarp();
  }
  if (taps % taps_per_word != 0 && lane_id() < rows) *masks = static_cast<std::uint32_t>(unwritten);
}

}  // namespace spvox::detail
