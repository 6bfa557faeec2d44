// Sparse convolution as a masked implicit GEMM.
//
// A block owns a tile of outputs. Its inner dimension is the input channels of only those taps that
// one of its outputs has, laid end to end, so a step covers several taps of a narrow layer or part
// of one tap of a wide one. Steps flow through a ring of stages in shared memory: while warps
// multiply one, the gathers for the next ones are in flight. The grid's axes are rows, output
// channels and groups.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/detail/cuda/conv/gather.cuh"
#include "spvox/detail/cuda/conv/multiply.cuh"
#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/conv/split_taps.cuh"
#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/conv/warp_loop.cuh"
#include "spvox/detail/cuda/conv/warpgroup_loop.cuh"
#include "spvox/detail/kernel/int8.hpp"

namespace spvox::detail {

template <class Types>
struct GemmArguments {
  GatherPlan plan;
  Rows rows;
  Epilogue<typename Types::Output> epilogue;
  bool whole_runs;  // whether each group's outputs are whole runs
  TapSplit<typename Types::Sum> split;
};

template <class Types, class Tile>
using MainLoop =
    std::conditional_t<Tile::by_warpgroups, WarpgroupLoop<Types, Tile>, WarpLoop<Types, Tile>>;

template <class Types, class Sum, int N>
__device__ void store_run(const GemmArguments<Types>& in, Pack<Sum, N> run, int row, int channel) {
  const int end = in.plan.group_start() + lesser(channel + N, in.plan.group_channels);
  channel += in.plan.group_start();
  if (in.whole_runs) {
    if (channel < end) in.epilogue.store(run, row, channel);
    return;
  }
  // Shifting the values down keeps them in registers, where indexing them would not.
#pragma unroll 1
  for (; channel < end; ++channel) {
    in.epilogue.store(Pack<Sum, 1>{run[0]}, row, channel);
    SPVOX_UNROLL
    for (int j = 1; j < N; ++j) run[j - 1] = run[j];
  }
}

/// A run of channels at a time, in all of a lane's rows. The main loop of int8 is so short that its
/// epilogue would otherwise be a third of the instructions.
template <class Tile>
__device__ void store_columns(const WarpSums<Int8Types, Tile>& sums,
                              const GemmArguments<Int8Types>& in, const std::int32_t* rows) {
  using Sums = WarpSums<Int8Types, Tile>;
  int own_rows[Sums::rows];
  SPVOX_UNROLL
  for (int i = 0; i < Sums::rows; ++i)
    own_rows[i] = rows[Sums::first_row() + Sums::row(lane_id(), i)];
  SPVOX_UNROLL
  for (int first = 0; first < Sums::cols; first += Sums::run) {
    const int column = Sums::first_column() + Sums::column(lane_id(), first);
    const int channel = Tile::first_channel() + Sums::channel_of_column(column);
    if (channel >= in.plan.group_channels) continue;
    Pack<float, Sums::run> values[Sums::rows];
    SPVOX_UNROLL
    for (int i = 0; i < Sums::rows * Sums::run; ++i)
      values[i / Sums::run][i % Sums::run] =
          static_cast<float>(sums.at(i / Sums::run, first + i % Sums::run));
    in.epilogue.store_rows(values, own_rows, in.plan.group_start() + channel);
  }
}

template <class Types, class Tile>
__device__ void store_sums(const WarpSums<Types, Tile>& sums, const GemmArguments<Types>& in,
                           const std::int32_t* rows) {
  if constexpr (std::is_same_v<Types, Int8Types>) {
    if (in.whole_runs) return store_columns(sums, in, rows);
  }
  using Sums = WarpSums<Types, Tile>;
  const int place = Multiplier<Types, Tile>::place();
  SPVOX_UNROLL
  for (int i = 0; i < Sums::rows; ++i) {
    const int row = rows[Sums::first_row() + Sums::row(place, i)];
    if (row < 0) continue;
    SPVOX_UNROLL
    for (int first = 0; first < Sums::cols; first += Sums::run) {
      Pack<typename Types::Sum, Sums::run> run;
      SPVOX_UNROLL
      for (int j = 0; j < Sums::run; ++j) run[j] = sums.at(i, first + j);
      const int column = Sums::first_column() + Sums::column(place, first);
      store_run(in, run, row, Tile::first_channel() + Sums::channel_of_column(column));
    }
  }
}

template <class Types, class Tile>
__device__ __forceinline__ void convolve_tile(
    const GemmArguments<Types>& in,
    const typename MainLoop<Types, Tile>::Arguments& loop_arguments) {
  static_assert(sizeof(typename Types::Input) == sizeof(typename Types::Weight),
                "spvox: a step holds as many inputs as weights, so they need one size");
  auto& shared = tile_memory<typename Tile::Shared>();

  const int rows = in.rows.count();
  const bool split = rows <= in.split.most_rows;
  const auto down = static_cast<int>(split ? blockIdx.x / tap_parts : blockIdx.x);
  const int first_slot = down * Tile::rows;
  const int slots = rows - first_slot;
  if (slots <= 0) return;

  const int taps = in.plan.pairs.taps;
  const auto part = static_cast<int>(blockIdx.x % tap_parts);
  const int begin = split ? part * taps / tap_parts : 0;
  const int end = split ? (part + 1) * taps / tap_parts : taps;
  WarpSums<Types, Tile> sums;
  MainLoop<Types, Tile> loop(in.plan, loop_arguments);
  for (int first_tap = begin; first_tap < end; first_tap += taps_per_word) {
    if (first_tap > begin) __syncthreads();
    const int row = stage_output_rows<Tile>(in.plan, shared, first_slot, slots);
    loop.add(sums, first_tap, stage_neighbors<Tile>(in.plan, shared, row, first_tap, end));
  }
  admit_next_kernel();
  // Asking again is cheaper than the registers that would keep the answer.
  if (in.rows.count() <= in.split.most_rows && !in.split.template add_parts<Tile::threads>(sums))
    return;
  store_sums(sums, in, shared.output_rows);
}

template <class Types, class Tile>
static __global__ void SPVOX_TILE_BOUNDS(Tile)
    implicit_gemm_kernel(const GemmArguments<Types> in, const __grid_constant__
                         typename MainLoop<Types, Tile>::Arguments loop_arguments) {
  await_earlier_work();
  if constexpr (SPVOX_HAS_CODE(Tile)) convolve_tile<Types, Tile>(in, loop_arguments);
}

/// The grid has blocks enough whether or not the rows in use turn out few.
template <class Types, class Tile>
void launch_implicit_gemm(const Cuda& gpu, GemmArguments<Types> arguments,
                          const FilterShape& shape) {
  const int groups = shape.groups;
  const int capacity = arguments.rows.capacity;
  const int across = ceil_div(arguments.plan.group_channels, Tile::cols);
  auto& split = arguments.split;
  const bool may_split = arguments.rows.device_count || capacity <= split.most_rows;
  const int split_down = may_split ? ceil_div(lesser(capacity, split.most_rows), Tile::rows) : 0;
  const std::int64_t split_tiles = std::int64_t{split_down} * across * groups;
  const auto partials =
      allocate<typename Types::Sum>(gpu, split_tiles * tap_parts * Tile::rows * Tile::cols);
  const auto arrivals = allocate_zeros<unsigned>(gpu, split_tiles);
  split.partials = partials.get();
  split.arrivals = arrivals.get();
  launch(gpu, implicit_gemm_kernel<Types, Tile>,
         LaunchShape{.blocks = greater(ceil_div(capacity, Tile::rows), split_down * tap_parts),
                     .threads = Tile::threads,
                     .blocks_y = across,
                     .blocks_z = groups,
                     .shared_bytes = Tile::shared_bytes(arguments.plan.pairs.taps)},
         arguments, typename MainLoop<Types, Tile>::Arguments(gpu, arguments.plan, shape));
}

}  // namespace spvox::detail
