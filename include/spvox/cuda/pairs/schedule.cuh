// Orders the outputs so that rows which lack the same taps share a tile, which can then skip them.
//
// Each block sorts one segment. That takes one launch where a device-wide sort takes five, gives
// most of its gain, and keeps a tile's inputs close together. The order changes no result.
#pragma once

#include <cstdint>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>

#include "spvox/cuda/launch.cuh"
#include "spvox/cuda/pairs/table.cuh"
#include "spvox/kernel/rows.hpp"

namespace spvox::detail {

struct Segment {
  static constexpr int bits = 11;
  static constexpr int rows = 1 << bits;
  static constexpr int threads = 512;
  static constexpr int rows_per_thread = rows / threads;
};

struct TapMasks {
  const std::uint32_t* words;  // [rows, words_per_row]
  int words_per_row;

  [[nodiscard]] __device__ const std::uint32_t* of(int row) const {
    return words + std::int64_t{row} * words_per_row;
  }
};

template <class Shape>
static __global__ void __launch_bounds__(Shape::threads)
    sort_by_planes_kernel(TapMasks masks, Planes planes, Rows rows, std::int32_t* schedule) {
  constexpr int digit_bits = 5;
  using Sort = cub::BlockRadixSort<std::uint32_t, Shape::threads, Shape::rows_per_thread,
                                   cub::NullType, digit_bits>;
  __shared__ typename Sort::TempStorage scratch;

  const int first = static_cast<int>(blockIdx.x) * Shape::rows;
  const int count = rows.count() - first;
  if (count <= 0) return;

  const int first_row = thread_id() * Shape::rows_per_thread;
  std::uint64_t row_masks[Shape::rows_per_thread];
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    const std::uint32_t* words = masks.of(first + lesser(first_row + i, count - 1));
    row_masks[i] =
        std::uint64_t{masks.words_per_row > 1 ? words[1] : 0} << taps_per_word | words[0];
  }
  std::uint32_t keys[Shape::rows_per_thread] = {};
  planes.rank(row_masks, keys);

  // The row rides in the low bits of its key. The sort is stable, so absent rows stay last.
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    keys[i] = first_row + i < count ? keys[i] << Shape::bits | (first_row + i) : ~0U;
  }
  Sort(scratch).SortBlockedToStriped(keys, Shape::bits, Shape::bits + greater(planes.count, 1));
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    const int slot = i * Shape::threads + thread_id();
    if (slot < count) schedule[first + slot] = first + static_cast<int>(keys[i] % Shape::rows);
  }
}

/// Masks of more than 64 taps are no radix key, so a merge sort compares them word by word.
template <class Shape>
static __global__ void __launch_bounds__(Shape::threads)
    sort_by_masks_kernel(TapMasks masks, Rows rows, std::int32_t* schedule) {
  using Sort = cub::BlockMergeSort<std::int32_t, Shape::threads, Shape::rows_per_thread>;
  __shared__ typename Sort::TempStorage scratch;

  const int count = rows.count();
  const int segment = static_cast<int>(blockIdx.x) * Shape::rows;
  if (segment >= count) return;
  const int first = segment + thread_id() * Shape::rows_per_thread;

  std::int32_t sorted[Shape::rows_per_thread];
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) sorted[i] = first + i;
  Sort(scratch).Sort(sorted, [=](int a, int b) {
    if (a < count && b < count) {
      for (int word = masks.words_per_row - 1; word >= 0; --word) {
        if (masks.of(a)[word] != masks.of(b)[word]) return masks.of(a)[word] < masks.of(b)[word];
      }
    }
    return a < b;
  });
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    if (first + i < count) schedule[first + i] = sorted[i];
  }
}

/// Fills `schedule[rows]` with a permutation of the rows.
template <class Shape = Segment>
void schedule_rows(const Cuda& gpu, const Planes& planes, TapMasks masks, Rows rows,
                   std::int32_t* schedule) {
  const LaunchShape shape{.blocks = ceil_div(rows.capacity, Shape::rows),
                          .threads = Shape::threads};
  if (masks.words_per_row * taps_per_word <= Planes::max_taps) {
    launch(gpu, sort_by_planes_kernel<Shape>, shape, masks, planes, rows, schedule);
  } else {
    launch(gpu, sort_by_masks_kernel<Shape>, shape, masks, rows, schedule);
  }
}

}  // namespace spvox::detail
