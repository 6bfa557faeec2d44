// The gradient of a convolution's weights on CUDA, as a split reduction.
//
// The grid's axes are tiles of the weights, taps and splits. A block goes through the segments of
// output rows in its split. It compacts its tap's pairs, so that it multiplies no absent ones, and
// streams their rows through two stages. It leaves a slice of partial sums, and a second kernel
// adds the slices in order. The splits depend only on the filter, so the bits are repeatable.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/cuda/conv/convolution.cuh"
#include "spvox/cuda/conv/outer_products.cuh"
#include "spvox/cuda/conv/pair_list.cuh"

namespace spvox::detail {

/// Rows of `groups` stretches of `width` values.
template <class T>
struct GroupedRows {
  const T* data;
  int width;
  int groups;

  [[nodiscard]] __device__ const T* at(std::int64_t row, int group, int channel) const {
    return data + (row * groups + group) * width + channel;
  }
};

template <class T>
struct SplitArguments {
  PairView pairs;
  Rows rows;
  FilterShape shape;
  GroupedRows<T> gradient;
  GroupedRows<T> input;
  int pitch = 1;  // `group_inputs`, in whole tiles
  std::int64_t slice_size = 0;
  Accumulator<T>* slices = nullptr;  // [slices, out_channels, taps, pitch]

  /// Calls `body(first output row, pairs)` for each segment of this block, once they are listed.
  template <class Body>
  __device__ void for_each_segment(PairList& list, const Body& body) const {
    const int count = rows.count();
    const int step = static_cast<int>(gridDim.z) * PairList::segment;
    for (int first = static_cast<int>(blockIdx.z) * PairList::segment; first < count;
         first += step) {
      body(first, list.fill(pairs, static_cast<int>(blockIdx.y), first, count - first));
    }
  }

  [[nodiscard]] __device__ Accumulator<T>* partial(int slice, int out) const {
    return slices + slice * slice_size + (std::int64_t{out} * shape.taps + blockIdx.y) * pitch;
  }
};

/// A block computes `Size` by `Size` weights. Its four warps take a quarter each of the largest
/// tile; in the others they take a quarter of the pairs, and each leaves a slice.
template <class T, int Size>
struct GradientTile {
  static constexpr int size = Size;
  static constexpr int warp_side = lesser(Size, 32);
  static constexpr int slices = Size == warp_side ? PairList::warps : 1;
  static constexpr int pairs = Size * sizeof(T) > 128 ? 32 : 64;  // in a stage
  static constexpr int pitch = Size + run_length<T>;

  struct alignas(Chunk) Stage {
    T gradients[pairs][pitch];
    T inputs[pairs][pitch];
  };
};

/// Where a block's tile lies.
struct TileCorner {
  int group;
  int out;
  int in;

  __device__ TileCorner(const FilterShape& shape, int size) {
    const unsigned across = ceil_div(shape.group_inputs, size);
    const unsigned down = ceil_div(shape.group_outputs, size);
    group = static_cast<int>(blockIdx.x / across / down);
    out = static_cast<int>(blockIdx.x / across % down) * size;
    in = static_cast<int>(blockIdx.x % across) * size;
  }
};

/// Starts copying the rows of the listed pairs from `first` on. Past `count`, they are zeros.
template <class Tile, class T>
__device__ void fetch_pairs(typename Tile::Stage& stage, const SplitArguments<T>& in,
                            const TileCorner& corner, const PairList& list, int first_row,
                            int first, int count) {
  constexpr int chunks = Tile::size / run_length<T>;
  const int channel = thread_id() % chunks * run_length<T>;
  // Where eight lanes copy several lines at once, those lie `chunks` apart, on different banks.
  constexpr int together = greater(8 / chunks, 1);
  const int place = thread_id() / chunks;
  const int first_line = place / 8 * 8 + place % together * chunks + place % 8 / together;
  SPVOX_UNROLL
  for (int pass = 0; pass < Tile::pairs * chunks / PairList::threads; ++pass) {
    const int line = pass * (PairList::threads / chunks) + first_line;
    const int pair = lesser(first + line, count - 1);
    const auto copy = [&](T* target, const GroupedRows<T>& rows, int row, int start) {
      copy_async(shared_address(target + channel),
                 reinterpret_cast<std::uint64_t>(rows.at(row, corner.group, start + channel)),
                 first + line < count && start + channel < rows.width);
    };
    copy(stage.gradients[line], in.gradient, first_row + list.slots[pair], corner.out);
    copy(stage.inputs[line], in.input, list.inputs[pair], corner.in);
  }
  commit_copies();
}

template <class T, class Tile>
static __global__ void __launch_bounds__(PairList::threads)
    weight_gradient_kernel(const SplitArguments<T> in) {
  __shared__ typename Tile::Stage stages[2];
  __shared__ PairList list;

  const TileCorner corner(in.shape, Tile::size);
  const int slice = warp_id() % Tile::slices;
  const int warp_out = warp_id() / Tile::slices / 2 * Tile::warp_side;
  const int warp_in = warp_id() / Tile::slices % 2 * Tile::warp_side;
  OuterProducts<T, Tile::warp_side, Tile::pitch> sums;

  in.for_each_segment(list, [&](int first_row, int count) {
    if (count > 0) fetch_pairs<Tile>(stages[0], in, corner, list, first_row, 0, count);
    for (int first = 0, stage = 0; first < count; first += Tile::pairs, stage ^= 1) {
      wait_for_copies<0>();
      __syncthreads();  // this stage has arrived, and no warp still reads the other
      if (const int next = first + Tile::pairs; next < count) {
        fetch_pairs<Tile>(stages[stage ^ 1], in, corner, list, first_row, next, count);
      }
      SPVOX_UNROLL
      for (int turn = 0; turn < Tile::pairs / pairs_per_turn; turn += Tile::slices) {
        const int line = (turn + slice) * pairs_per_turn;
        if (first + line >= count) break;
        sums.add(stages[stage].gradients[line] + warp_out, stages[stage].inputs[line] + warp_in);
      }
    }
  });

  SPVOX_UNROLL
  for (int i = 0; i < sums.rows; ++i) {
    const int out = corner.out + warp_out + sums.row(i);
    if (out >= in.shape.group_outputs) continue;
    sums.store(i, in.partial(blockIdx.z * Tile::slices + slice,
                             corner.group * in.shape.group_outputs + out) +
                      corner.in + warp_in);
  }
}

/// A lane takes one channel, and a warp a quarter of the pairs.
template <class T>
static __global__ void __launch_bounds__(PairList::threads)
    depthwise_gradient_kernel(const SplitArguments<T> in) {
  using Sum = Accumulator<T>;
  __shared__ PairList list;

  const int wanted = static_cast<int>(blockIdx.x) * warp_size + lane_id();
  const int channel = lesser(wanted, in.shape.groups - 1);
  Sum sum = 0;
  in.for_each_segment(list, [&](int first_row, int count) {
#pragma unroll 4
    for (int pair = warp_id(); pair < count; pair += PairList::warps) {
      sum = fma(convert<Sum>(*in.gradient.at(first_row + list.slots[pair], channel, 0)),
                convert<Sum>(*in.input.at(list.inputs[pair], channel, 0)), sum);
    }
  });
  if (wanted == channel) *in.partial(blockIdx.z * PairList::warps + warp_id(), channel) = sum;
}

template <class T>
struct AddSlices {
  SplitArguments<T> in;
  int count;
  Accumulator<T>* result;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t line = i / in.shape.group_inputs;
    const Accumulator<T>* first = in.slices + line * in.pitch + (i - line * in.shape.group_inputs);
    Accumulator<T> sum = 0;
#pragma unroll 8
    for (int slice = 0; slice < count; ++slice) sum += first[slice * in.slice_size];
    result[i] = sum;
  }
};

template <class T>
void reduce_splits(const Cuda& gpu, void (*kernel)(SplitArguments<T>), SplitArguments<T> arguments,
                   std::int64_t tiles, int slices_per_split, Accumulator<T>* result) {
  constexpr std::int64_t enough_blocks = 2048;  // for a few waves on the largest GPU
  const int taps = arguments.shape.taps;
  const auto splits = static_cast<int>(lesser<std::int64_t>(
      ceil_div(arguments.rows.capacity, PairList::segment), ceil_div(enough_blocks, tiles * taps)));
  const int count = splits * slices_per_split;
  arguments.slice_size = std::int64_t{arguments.shape.out_channels()} * taps * arguments.pitch;
  const auto slices = allocate<Accumulator<T>>(gpu, count * arguments.slice_size);
  arguments.slices = slices.get();
  if (splits > 0) {
    launch(gpu, kernel,
           LaunchShape{
               .blocks = tiles, .threads = PairList::threads, .blocks_y = taps, .blocks_z = splits},
           arguments);
  }
  for_each(gpu, arguments.shape.weights(), AddSlices<T>{arguments, count, result});
}

template <class T>
void weight_gradient(const Cuda& gpu, const WeightGradientProblem<T, Cuda>& problem,
                     Accumulator<T>* result) {
  const FilterShape& shape = problem.shape;
  SplitArguments<T> arguments{PairView(problem.pairs),
                              problem.output_rows,
                              shape,
                              {problem.gradient.data, 1, shape.groups},
                              {problem.input.data, 1, shape.groups}};
  if (shape.depthwise()) {
    return reduce_splits(gpu, depthwise_gradient_kernel<T>, arguments,
                         ceil_div(shape.groups, warp_size), PairList::warps, result);
  }
  const auto gradient = in_whole_chunks(gpu, problem.gradient, problem.output_rows, shape.groups);
  const auto input = in_whole_chunks(gpu, problem.input, problem.input_rows, shape.groups);
  arguments.gradient = {gradient.get(), round_up(shape.group_outputs, run_length<T>), shape.groups};
  arguments.input = {input.get(), round_up(shape.group_inputs, run_length<T>), shape.groups};

  const auto tiles_of = [&](int size) {
    return std::int64_t{shape.groups} * ceil_div(shape.group_outputs, size) *
           ceil_div(shape.group_inputs, size);
  };
  const auto use = [&]<class Tile>(Tile) {
    arguments.pitch = round_up(shape.group_inputs, Tile::size);
    reduce_splits(gpu, weight_gradient_kernel<T, Tile>, arguments, tiles_of(Tile::size),
                  Tile::slices, result);
  };
  // The largest tile that adds little padding. Larger ones of `double` would not fit in shared
  // memory.
  if constexpr (!std::is_same_v<T, double>) {
    if (4 * tiles_of(64) == tiles_of(32)) return use(GradientTile<T, 64>{});
    if (2 * tiles_of(32) <= tiles_of(16)) return use(GradientTile<T, 32>{});
  }
  use(GradientTile<T, 16>{});
}

}  // namespace spvox::detail
