// The totals of each channel on CUDA, in one launch.
//
// The grid's axes are strips of channels and stretches of rows. Each block leaves the totals of its
// stretch, and the last one of a strip merges those in order.
#pragma once

#include <bit>
#include <cstdint>

#include "spvox/detail/cuda/last_block.cuh"
#include "spvox/detail/cuda/runs.cuh"
#include "spvox/detail/cuda/runtime/memory.hpp"
#include "spvox/detail/kernel/column_totals.hpp"

namespace spvox::detail {

template <class Columns>
struct ColumnJob {
  static constexpr int threads = 256;
  static constexpr int warps = threads / warp_size;
  static constexpr int most_blocks = 512;
  static constexpr int least_turns = 4;  // of a thread, which pay for the merging
  static constexpr int most_strip_channels = 64;

  Columns columns;
  Rows rows;
  int channels;
  int width;  // the runs of a strip: a power of two
  int most_parts;
  typename Columns::Sum* partials;  // [2 * most_parts, channels]
  unsigned* arrivals;               // [strips], zero

  [[nodiscard]] SPVOX_HOST_DEVICE int least_span() const { return least_turns * threads / width; }
};

/// Merges the totals of a block's threads. Thread `t` gets those of the strip's channel `t`.
template <class Columns, class Sum, int N>
__device__ Totals<Sum, 1> merge_threads(Totals<Sum, N> totals, int width) {
  using Job = ColumnJob<Columns>;
  __shared__ Totals<Sum, 1> of_warps[Job::warps][Job::most_strip_channels];
  for (int distance = width; distance < warp_size; distance *= 2) {
    Totals<Sum, N> later{{}, {}, __shfl_down_sync(all_lanes, totals.rows, distance)};
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      later.first[i] = __shfl_down_sync(all_lanes, totals.first[i], distance);
      later.second[i] = __shfl_down_sync(all_lanes, totals.second[i], distance);
    }
    Columns::merge(totals, later);
  }
  SPVOX_UNROLL
  for (int i = 0; i < N; ++i) {
    if (lane_id() < width)
      of_warps[warp_id()][lane_id() * N + i] = {{totals.first[i]}, {totals.second[i]}, totals.rows};
  }
  __syncthreads();
  Totals<Sum, 1> merged{};
  if (thread_id() >= width * N) return merged;
  for (const auto& of_warp : of_warps) Columns::merge(merged, of_warp[thread_id()]);
  return merged;
}

template <int N, class Columns>
static __global__ void __launch_bounds__(ColumnJob<Columns>::threads)
    reduce_columns_kernel(const ColumnJob<Columns> job) {
  begin_short_kernel();
  const int rows = job.rows.count();
  const int span = greater(job.least_span(), ceil_div(rows, job.most_parts));
  const int parts = greater(ceil_div(rows, span), 1);
  const auto part = static_cast<int>(blockIdx.y);
  if (part >= parts) return;

  const int strip = static_cast<int>(blockIdx.x) * job.width * N;
  const auto reduce = [&](const auto& source, int first, int end) {
    // Threads past the last channel repeat the last run.
    const int channel = lesser(strip + thread_id() % job.width * N, job.channels - N);
    return merge_threads<Columns>(source.template over<N>(first + thread_id() / job.width, end,
                                                          job.threads / job.width, channel),
                                  job.width);
  };
  const int channel = strip + thread_id();
  const bool has_channel = thread_id() < job.width * N && channel < job.channels;
  const int first = part * span;
  auto totals = reduce(job.columns, first, first + lesser(span, rows - first));
  if (parts > 1) {
    const PartTotals<Columns> partials{{job.partials, job.channels}, rows, span};
    if (has_channel) partials.store(totals, part, channel);
    if (!arrives_last(job.arrivals + blockIdx.x, parts)) return;
    totals = reduce(partials, 0, parts);
  }
  if (has_channel) job.columns.finish(channel, totals);
}

template <class T, class Columns>
void reduce_columns(const Cuda& gpu, Rows rows, int channels, const Columns& columns) {
  using Job = ColumnJob<Columns>;
  if (channels == 0) return;
  const bool in_runs = channels % run_length<T> == 0;
  const int runs = in_runs ? channels / run_length<T> : channels;
  // A line of 128 bytes, or half of one if that wastes no threads.
  const int widest = !in_runs ? warp_size : runs % 8 == 4 ? 4 : 8;
  Job job{columns, rows,    channels, lesser<int>(std::bit_ceil<unsigned>(runs), widest),
          0,       nullptr, nullptr};
  const int strips = ceil_div(runs, job.width);
  job.most_parts = ceil_div(Job::most_blocks, strips);
  const int parts = lesser(job.most_parts, greater(ceil_div(rows.capacity, job.least_span()), 1));
  const auto partials = allocate<typename Columns::Sum>(gpu, parts > 1 ? 2 * parts * channels : 0);
  const auto arrivals = allocate_zeros<unsigned>(gpu, parts > 1 ? strips : 0);
  job.partials = partials.get();
  job.arrivals = arrivals.get();
  launch(
      gpu,
      in_runs ? reduce_columns_kernel<run_length<T>, Columns> : reduce_columns_kernel<1, Columns>,
      LaunchShape{.blocks = strips, .threads = Job::threads, .blocks_y = parts}, job);
}

}  // namespace spvox::detail
