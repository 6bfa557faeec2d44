// The gradient of a convolution's weights on CUDA, as a split reduction.
//
// The grid's axes are tiles of the weights and shares of the pairs. A block streams the rows of its
// share through a ring of stages. It leaves a slice of partial sums for each tap that it meets, and
// a second kernel adds the slices in order.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/convolution.cuh"
#include "spvox/detail/cuda/conv/outer_products.cuh"
#include "spvox/detail/cuda/conv/pair_fetcher.cuh"
#include "spvox/detail/cuda/pairs/lists.cuh"
#include "spvox/detail/cuda/runtime/pair_shares.hpp"

namespace spvox::detail {

template <class T>
struct SplitArguments {
  const RowPair* pairs;  // [taps, capacity], or null
  PairShares shares;
  FilterShape shape;
  GroupedRows<T> gradient;
  GroupedRows<T> input;
  int pitch = 1;  // `group_inputs`, in whole tiles
  int slices_per_piece = 1;
  Accumulator<T>* slices = nullptr;  // [shares + taps, slices_per_piece, out_channels, pitch]

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t slice_size() const {
    return std::int64_t{shape.groups} * shape.group_outputs * pitch;
  }

  [[nodiscard]] __device__ Accumulator<T>* partial(int share, int tap, int slice, int out) const {
    return slices + ((share + tap) * slices_per_piece + slice) * slice_size() + out * pitch;
  }

  /// Calls `body(tap, range)` for the pieces of this block's share.
  template <class Body>
  __device__ __forceinline__ void for_own_pieces(const Body& body) const {
    shares.for_each_piece(static_cast<int>(blockIdx.y), [&](PairShares::Piece piece) {
      const RowPair* list = pairs ? pairs + std::int64_t{piece.tap} * shares.rows.capacity : pairs;
      body(piece.tap, PairRange{list, piece.first, piece.end});
    });
  }
};

template <class T, class Tile>
__device__ __forceinline__ void multiply_piece(const SplitArguments<T>& in, int tap,
                                               const PairRange& range) {
  auto* const stages = &tile_memory<typename Tile::Stage>();
  const TileCorner<Tile> corner(in.shape);
  OuterProducts<T, Tile> products;
  PairFetcher<T, Tile> fetcher(in.gradient, in.input, corner, range);
  SPVOX_UNROLL
  for (int stage = 0; stage < Tile::stages - 1; ++stage) fetcher.fetch(stages[stage]);
#pragma unroll 1
  for (int first = range.first, stage = 0, spent = Tile::stages - 1; first < range.end;
       first += Tile::pairs) {
    wait_for_copies<Tile::stages - 2>();
    products.add(stages[stage], [&] { fetcher.fetch(stages[spent]); });
    spent = stage;
    stage = stage + 1 == Tile::stages ? 0 : stage + 1;
  }
  products.finish();
  wait_for_copies<0>();  // the zeros past the last pair
  __syncthreads();       // the next piece may fill the stages

  auto& sums = products.sums;
  SPVOX_UNROLL
  for (int i = 0; i < sums.rows; ++i) {
    const int out = corner.out + products.out() + sums.row(i);
    if (out >= in.shape.group_outputs) continue;
    sums.store(i, in.partial(blockIdx.y, tap, products.slice(),
                             corner.group * in.shape.group_outputs + out) +
                      corner.in + products.in());
  }
}

template <class T, class Tile>
static __global__ void SPVOX_TILE_BOUNDS(Tile) weight_gradient_kernel(const SplitArguments<T> in) {
  await_earlier_work();
  if constexpr (SPVOX_HAS_CODE(Tile)) {
    in.for_own_pieces(
        [&](int tap, const PairRange& range) { multiply_piece<T, Tile>(in, tap, range); });
  }
}

/// A lane takes one channel, and a warp a quarter of the pairs.
template <class T>
static __global__ void __launch_bounds__(gradient_warps* warp_size)
    depthwise_gradient_kernel(const SplitArguments<T> in) {
  using Sum = Accumulator<T>;
  await_earlier_work();
  const int channel = static_cast<int>(blockIdx.x) * warp_size + lane_id();
  if (channel >= in.shape.groups) return;
  in.for_own_pieces([&](int tap, const PairRange& range) {
    Sum sum = 0;
#pragma unroll 4
    for (int i = range.first + warp_id(); i < range.end; i += gradient_warps) {
      const RowPair pair = range[i];
      sum = fma(convert<Sum>(*in.gradient.at(pair.output, channel, 0)),
                convert<Sum>(*in.input.at(pair.input, channel, 0)), sum);
    }
    *in.partial(blockIdx.y, tap, warp_id(), channel) = sum;
  });
}

/// Adds the slices of a run of `N` weights. Few weights have many slices, so a team shares those.
template <class T, int N>
struct AddSlices {
  using Run = Pack<Accumulator<T>, N>;

  SplitArguments<T> in;
  int team;  // 1, or a `LaneTeam`
  Accumulator<T>* result;

  __device__ void operator()(std::int64_t thread) const {
    const int rank = team == 1 ? 0 : LaneTeam::rank();
    const std::int64_t weight = (team == 1 ? thread : thread / LaneTeam::size) * N;
    const std::int64_t line = weight / in.shape.group_inputs;
    const auto out = static_cast<int>(line / in.shape.taps);
    const auto tap = static_cast<int>(line - std::int64_t{out} * in.shape.taps);
    const PairShares::Holders holders = in.shares.holders(tap);
    const Accumulator<T>* first =
        in.partial(holders.first, tap, 0, out) + (weight - line * in.shape.group_inputs);
    Run sum{};
#pragma unroll 4
    for (int slice = rank; slice < holders.count * in.slices_per_piece; slice += team) {
      const Run values = Run::load(first + slice * in.slice_size());
      SPVOX_UNROLL
      for (int j = 0; j < N; ++j) sum[j] += values[j];
    }
    for (int step = team / 2; step > 0; step /= 2) {
      SPVOX_UNROLL
      for (int j = 0; j < N; ++j) sum[j] += LaneTeam::from(rank ^ step, sum[j]);
    }
    if (rank != 0) return;
    SPVOX_UNROLL
    for (int j = 0; j < N; ++j) result[weight + j] = sum[j];  // the caller's may not be aligned
  }
};

/// `shape` lacks its shares. Registers leave room for `most_blocks` on a multiprocessor.
template <class T>
void reduce_shares(const Cuda& gpu, void (*kernel)(SplitArguments<T>), LaunchShape shape,
                   int most_blocks, SplitArguments<T> arguments, Accumulator<T>* result) {
  const GpuState& state = gpu_state(gpu);
  const FilterShape& filter = arguments.shape;
  const int resident = lesser(most_blocks, state.max_shared_bytes / greater(shape.shared_bytes, 1));
  arguments.shares.most =
      PairShares::filling(shape.blocks, std::int64_t{resident} * state.multiprocessors);
  shape.blocks_y = arguments.shares.count();
  const auto slices =
      allocate<Accumulator<T>>(gpu, arguments.slice_size() * arguments.slices_per_piece *
                                        (shape.blocks_y + filter.taps - 1));
  arguments.slices = slices.get();
  if (shape.blocks_y > 0) launch(gpu, kernel, shape, arguments);

  const int team =
      arguments.shares.most * arguments.slices_per_piece >= 8 * filter.taps ? LaneTeam::size : 1;
  if (filter.group_inputs % 4 == 0) {
    for_each(gpu, filter.weights() / 4 * team, AddSlices<T, 4>{arguments, team, result});
  } else {
    for_each(gpu, filter.weights() * team, AddSlices<T, 1>{arguments, team, result});
  }
}

/// Calls `body(Tile{})` with the tile for `filter`.
template <class T, class... Rows, class Body>
void with_gradient_tile(TileTable<Rows...> /*table*/, GpuState& gpu, const FilterShape& filter,
                        const Body& body) {
  const int asked = gpu.thresholds.gradient_tile.value_or(-1);
  int index = 0;
  const auto take = [&]<class Row>(Row) {
    using Tile = typename Row::Tile;
    const bool suits = asked >= 0 ? index++ >= asked : Row::suits(filter);
    return suits && (!Tile::by_warpgroups || runs_wgmma(gpu, weight_gradient_kernel<T, Tile>)) &&
           (body(Tile{}), true);
  };
  static_cast<void>((take(Rows{}) || ...));
}

template <class T>
void weight_gradient(const Cuda& gpu, const WeightGradientProblem<T, Cuda>& problem,
                     Accumulator<T>* result) {
  const FilterShape& shape = problem.shape;
  const Rows rows = problem.output_rows;
  const PairLists lists =
      problem.pairs && rows.capacity > 0 ? pair_lists(gpu, *problem.pairs) : PairLists{};
  SplitArguments<T> arguments{lists.pairs.get(),
                              {lists.starts.get(), rows, shape.taps},
                              shape,
                              {problem.gradient.data, 1, shape.groups},
                              {problem.input.data, 1, shape.groups}};
  if (shape.depthwise()) {
    constexpr int most_blocks = 8;
    arguments.slices_per_piece = gradient_warps;
    return reduce_shares(gpu, depthwise_gradient_kernel<T>,
                         LaunchShape{.blocks = ceil_div(shape.groups, warp_size),
                                     .threads = gradient_warps * warp_size},
                         most_blocks, arguments, result);
  }
  const auto gradient = in_whole_chunks(gpu, problem.gradient, rows, shape.groups);
  const auto input = in_whole_chunks(gpu, problem.input, problem.input_rows, shape.groups);
  arguments.gradient = {gradient.get(), round_up(shape.group_outputs, run_length<T>), shape.groups};
  arguments.input = {input.get(), round_up(shape.group_inputs, run_length<T>), shape.groups};

  with_gradient_tile<T>(GradientTiles<T>{}, gpu_state(gpu), shape, [&]<class Tile>(Tile) {
    arguments.pitch = round_up(shape.group_inputs, Tile::ins);
    arguments.slices_per_piece = Tile::slices;
    reduce_shares(gpu, weight_gradient_kernel<T, Tile>,
                  LaunchShape{.blocks = gradient_tiles(shape, Tile::outs, Tile::ins),
                              .threads = Tile::threads,
                              .shared_bytes = Tile::stages * sizeof(typename Tile::Stage)},
                  Tile::blocks, arguments, result);
  });
}

}  // namespace spvox::detail
