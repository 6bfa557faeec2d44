// Orders the outputs so that rows which lack the same taps share a tile, which can then skip them.
//
// Each block of a first kernel sorts one segment by the planes that its rows touch, and notes where
// each of the 512 keys starts. From those starts a second kernel merges the segments, with no scan.
// That takes two launches for all tables of a network, where a device-wide sort takes five for
// each. The order changes no result.
#pragma once

#include <cstdint>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <span>
#include <utility>
#include <vector>

#include "spvox/detail/cuda/jobs.cuh"
#include "spvox/detail/cuda/pairs/fine_schedule.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"
#include "spvox/detail/kernel/rows.hpp"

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

/// The schedule of one table.
struct PlaneOrder {
  static constexpr int keys = 1 << Planes::limit;
  static_assert(keys == Segment::threads, "spvox: a thread takes a key");

  /// A sorted segment. The row rides in the low bits of its key.
  struct Sorted {
    std::uint32_t rows[Segment::rows];
    std::uint16_t starts[keys + 1];
  };

  TapMasks masks;
  Planes planes;
  Rows rows;
  int merged;  // segments that are ordered as one
  Sorted* segments;
  std::int32_t* schedule;

  [[nodiscard]] int blocks() const { return ceil_div(rows.capacity, Segment::rows); }
};

template <class Shape>
static __global__ void __launch_bounds__(Shape::threads)
    sort_by_planes_kernel(const Jobs<PlaneOrder> jobs) {
  begin_short_kernel();
  constexpr int digit_bits = 5;
  using Sort = cub::BlockRadixSort<std::uint32_t, Shape::threads, Shape::rows_per_thread,
                                   cub::NullType, digit_bits>;
  __shared__ union {
    typename Sort::TempStorage scratch;
    std::uint32_t sorted[Shape::rows];
  } shared;

  const auto [job, segment] = jobs.of_this_block();
  const int first = segment * Shape::rows;
  const int count = lesser(job.rows.count() - first, Shape::rows);
  if (count <= 0) return;

  const int first_row = thread_id() * Shape::rows_per_thread;
  std::uint64_t row_masks[Shape::rows_per_thread];
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    const std::uint32_t* words = job.masks.of(first + lesser(first_row + i, count - 1));
    row_masks[i] =
        std::uint64_t{job.masks.words_per_row > 1 ? words[1] : 0} << taps_per_word | words[0];
  }
  std::uint32_t keys[Shape::rows_per_thread] = {};
  job.planes.rank(row_masks, keys);

  // The sort is stable, so absent rows stay last.
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    keys[i] = first_row + i < count ? keys[i] << Shape::bits | (first_row + i) : ~0U;
  }
  Sort(shared.scratch)
      .SortBlockedToStriped(keys, Shape::bits, Shape::bits + greater(job.planes.count, 1));
  __syncthreads();

  PlaneOrder::Sorted& result = job.segments[segment];
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    const int slot = i * Shape::threads + thread_id();
    result.rows[slot] = shared.sorted[slot] = keys[i];
  }
  __syncthreads();
  result.starts[thread_id()] = lower_bound(shared.sorted, Shape::rows, threadIdx.x << Shape::bits);
  if (thread_id() == 0) result.starts[PlaneOrder::keys] = count;
}

/// A row comes after those of smaller keys in all segments, and those of its key in earlier ones.
template <class Shape>
static __global__ void __launch_bounds__(Shape::threads)
    merge_segments_kernel(const Jobs<PlaneOrder> jobs) {
  begin_short_kernel();
  __shared__ int shifts[PlaneOrder::keys];

  const auto [job, segment] = jobs.of_this_block();
  const int rows = job.rows.count();
  const int count = rows - segment * Shape::rows;
  if (count <= 0) return;

  const int first = segment / job.merged * job.merged;
  const int end = lesser(first + job.merged, ceil_div(rows, Shape::rows));
  int shift = first * Shape::rows;
#pragma unroll 4
  for (int other = first; other < end; ++other) {
    if (other != segment) shift += job.segments[other].starts[thread_id() + (other < segment)];
  }
  shifts[thread_id()] = shift;
  __syncthreads();
  SPVOX_UNROLL
  for (int i = 0; i < Shape::rows_per_thread; ++i) {
    const int slot = i * Shape::threads + thread_id();
    if (slot >= count) break;
    const std::uint32_t entry = job.segments[segment].rows[slot];
    job.schedule[slot + shifts[entry >> Shape::bits]] =
        segment * Shape::rows + static_cast<int>(entry % Shape::rows);
  }
}

/// Masks of more than 64 taps are no radix key, so a merge sort compares them word by word. Their
/// segments stay apart.
template <class Shape>
static __global__ void __launch_bounds__(Shape::threads)
    sort_by_masks_kernel(TapMasks masks, Rows rows, std::int32_t* schedule) {
  begin_short_kernel();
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

/// Fills the schedule of each table with a permutation of its rows.
template <class Shape = Segment>
void schedule_rows(const Cuda& gpu, std::span<PairTable<Cuda>> tables) {
  std::vector<PlaneOrder> jobs;
  int segments = 0;
  for (PairTable<Cuda>& table : tables) {
    if (table.taps > table.planes.count && table.words == 1) table.sort_finely = sort_finely<>;
    const PlaneOrder job{
        {table.masks.get(), table.words},          table.planes, table.rows.view(),
        gpu_state(gpu).thresholds.merged_segments, nullptr,      table.schedule.get()};
    if (table.taps <= Planes::max_taps) {
      jobs.push_back(job);
      segments += job.blocks();
    } else {
      launch(gpu, sort_by_masks_kernel<Shape>,
             LaunchShape{.blocks = job.blocks(), .threads = Shape::threads}, job.masks, job.rows,
             job.schedule);
    }
  }
  const auto sorted = allocate<PlaneOrder::Sorted>(gpu, segments);
  PlaneOrder::Sorted* next = sorted.get();
  for (PlaneOrder& job : jobs) job.segments = std::exchange(next, next + job.blocks());
  launch_jobs(gpu, sort_by_planes_kernel<Shape>, Shape::threads, jobs);
  launch_jobs(gpu, merge_segments_kernel<Shape>, Shape::threads, jobs);
}

}  // namespace spvox::detail
