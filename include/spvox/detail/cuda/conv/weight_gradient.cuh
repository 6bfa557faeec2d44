// The gradient of a convolution's weights on CUDA, as a split reduction.
//
// The grid's axes are tiles of the weights, taps and splits. A block streams the rows of its share
// of one tap's pairs through a ring of stages. It leaves a slice of partial sums, and a second
// kernel adds the slices in order. The shares depend only on the filter and the number of pairs, so
// the bits are repeatable.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/convolution.cuh"
#include "spvox/detail/cuda/conv/gradient_tile.cuh"
#include "spvox/detail/cuda/conv/outer_products.cuh"
#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/pairs/lists.cuh"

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

/// The pairs `[first, end)` of one tap. Without a list, each row is paired with itself.
struct PairShare {
  const RowPair* list;
  int first;
  int end;

  [[nodiscard]] __device__ RowPair operator[](int i) const {
    return list ? list[i] : RowPair{i, i};
  }
};

/// How the pairs of each tap are shared out among blocks.
struct Splits {
  const RowPair* pairs = nullptr;        // [taps, capacity]
  const std::int32_t* counts = nullptr;  // [taps]
  Rows rows;
  int most = 1;
  int least_pairs = 1;  // of a share

  [[nodiscard]] __device__ int count(int tap) const { return counts ? counts[tap] : rows.count(); }

  [[nodiscard]] __device__ int share_of(int count) const {
    return greater(least_pairs, round_up(ceil_div(count, most), 64));
  }

  /// The splits that have any pairs. The others leave no slice.
  [[nodiscard]] __device__ int used(int tap) const {
    return ceil_div(count(tap), share_of(count(tap)));
  }

  [[nodiscard]] __device__ PairShare of_this_block() const {
    const int all = count(static_cast<int>(blockIdx.y));
    const int share = share_of(all);
    const int first = static_cast<int>(blockIdx.z) * share;
    return {pairs ? pairs + std::int64_t{blockIdx.y} * rows.capacity : nullptr, first,
            first + lesser(share, all - first)};
  }
};

template <class T>
struct SplitArguments {
  Splits splits;
  FilterShape shape;
  GroupedRows<T> gradient;
  GroupedRows<T> input;
  int pitch = 1;  // `group_inputs`, in whole tiles
  std::int64_t slice_size = 0;
  Accumulator<T>* slices = nullptr;  // [slices, out_channels, taps, pitch]

  [[nodiscard]] __device__ Accumulator<T>* partial(int slice, int out) const {
    return slices + slice * slice_size + (std::int64_t{out} * shape.taps + blockIdx.y) * pitch;
  }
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

/// Copies the rows of a share's pairs, a stage at a time. A thread keeps to one chunk of a line.
/// What lies past the last pair or channel arrives as zeros.
template <class T, class Tile>
class PairFetcher {
 public:
  __device__ PairFetcher(const SplitArguments<T>& in, const TileCorner& corner,
                         const PairShare& share)
      : share_(share),
        gradients_(in.gradient, corner.group, corner.out + channel()),
        inputs_(in.input, corner.group, corner.in + channel()),
        next_(share.first + first_line()) {
    read_pairs();
  }

  __device__ void fetch(typename Tile::Stage& stage) {
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int line = pass * lines_per_pass + first_line();
      const bool present = next_ + pass * lines_per_pass < share_.end;
      gradients_.copy(stage.gradients[line], pairs_[pass].output, present);
      inputs_.copy(stage.inputs[line], pairs_[pass].input, present);
    }
    commit_copies();
    next_ += Tile::pairs;
    read_pairs();  // their latency hides behind this stage's products
  }

 private:
  static constexpr int chunks = Tile::size / run_length<T>;
  static constexpr int lines_per_pass = gradient_threads / chunks;
  static constexpr int passes = Tile::pairs / lines_per_pass;

  struct Source {
    std::uint64_t address;
    unsigned row_bytes;
    bool in_row;

    __device__ Source(const GroupedRows<T>& rows, int group, int first)
        : address(reinterpret_cast<std::uint64_t>(rows.at(0, group, first))),
          row_bytes(rows.groups * rows.width * sizeof(T)),
          in_row(first < rows.width) {}

    __device__ void copy(T* line, int row, bool present) const {
      copy_async(shared_address(line + channel()), address_of(address, row, row_bytes),
                 present && in_row);
    }
  };

  __device__ static int channel() { return thread_id() % chunks * run_length<T>; }

  /// Where eight lanes copy several lines at once, those lie `chunks` apart, on different banks.
  __device__ static int first_line() {
    constexpr int together = greater(8 / chunks, 1);
    const int place = thread_id() / chunks;
    return place / 8 * 8 + place % together * chunks + place % 8 / together;
  }

  __device__ void read_pairs() {
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      pairs_[pass] = share_[lesser(next_ + pass * lines_per_pass, share_.end - 1)];
  }

  PairShare share_;
  Source gradients_;
  Source inputs_;
  int next_;
  RowPair pairs_[passes];
};

template <class T, class Tile>
static __global__ void __launch_bounds__(gradient_threads, Tile::blocks)
    weight_gradient_kernel(const SplitArguments<T> in) {
  auto* const stages = &tile_memory<typename Tile::Stage>();

  const PairShare share = in.splits.of_this_block();
  if (share.first >= share.end) return;
  const TileCorner corner(in.shape, Tile::size);
  const int slice = warp_id() % Tile::slices;
  const int warp_out = warp_id() / Tile::slices / 2 * Tile::warp_side;
  const int warp_in = warp_id() / Tile::slices % 2 * Tile::warp_side;

  OuterProducts<T, Tile::warp_side, Tile::pitch> sums;
  PairFetcher<T, Tile> fetcher(in, corner, share);
  SPVOX_UNROLL
  for (int stage = 0; stage < Tile::stages - 1; ++stage) fetcher.fetch(stages[stage]);
#pragma unroll 1
  for (int first = share.first, stage = 0, spent = Tile::stages - 1; first < share.end;
       first += Tile::pairs) {
    wait_for_copies<Tile::stages - 2>();
    __syncthreads();  // `stage` has arrived, and no warp still reads `spent`
    fetcher.fetch(stages[spent]);
    SPVOX_UNROLL
    for (int turn = 0; turn < Tile::pairs / pairs_per_turn; turn += Tile::slices) {
      const int line = (turn + slice) * pairs_per_turn;
      sums.add(stages[stage].gradients[line] + warp_out, stages[stage].inputs[line] + warp_in);
    }
    spent = stage;
    stage = stage + 1 == Tile::stages ? 0 : stage + 1;
  }
  wait_for_copies<0>();  // the zeros past the last pair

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
static __global__ void __launch_bounds__(gradient_threads)
    depthwise_gradient_kernel(const SplitArguments<T> in) {
  using Sum = Accumulator<T>;
  const PairShare share = in.splits.of_this_block();
  const int channel = static_cast<int>(blockIdx.x) * warp_size + lane_id();
  if (share.first >= share.end || channel >= in.shape.groups) return;
  Sum sum = 0;
#pragma unroll 4
  for (int i = share.first + warp_id(); i < share.end; i += gradient_warps) {
    const RowPair pair = share[i];
    sum = fma(convert<Sum>(*in.gradient.at(pair.output, channel, 0)),
              convert<Sum>(*in.input.at(pair.input, channel, 0)), sum);
  }
  *in.partial(blockIdx.z * gradient_warps + warp_id(), channel) = sum;
}

/// Adds the slices of a run of `N` weights.
template <class T, int N>
struct AddSlices {
  using Run = Pack<Accumulator<T>, N>;

  SplitArguments<T> in;
  int slices_per_split;
  Accumulator<T>* result;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t line = i * N / in.shape.group_inputs;
    const Accumulator<T>* first =
        in.slices + line * in.pitch + (i * N - line * in.shape.group_inputs);
    const int count = in.splits.used(static_cast<int>(line % in.shape.taps)) * slices_per_split;
    Run sum{};
#pragma unroll 4
    for (int slice = 0; slice < count; ++slice) {
      const Run values = Run::load(first + slice * in.slice_size);
      SPVOX_UNROLL
      for (int j = 0; j < N; ++j) sum[j] += values[j];
    }
    SPVOX_UNROLL
    for (int j = 0; j < N; ++j) result[i * N + j] = sum[j];  // the caller's may not be aligned
  }
};

/// `shape` lacks its taps and its splits.
template <class T>
void reduce_splits(const Cuda& gpu, void (*kernel)(SplitArguments<T>), LaunchShape shape,
                   SplitArguments<T> arguments, SplitSizes sizes, int slices_per_split,
                   Accumulator<T>* result) {
  const FilterShape& filter = arguments.shape;
  Splits& splits = arguments.splits;
  splits.most = static_cast<int>(ceil_div<std::int64_t>(sizes.blocks, shape.blocks * filter.taps));
  splits.least_pairs = sizes.least_pairs;
  shape.blocks_y = filter.taps;
  shape.blocks_z = lesser(splits.most, ceil_div(splits.rows.capacity, splits.least_pairs));
  arguments.slice_size = std::int64_t{filter.out_channels()} * filter.taps * arguments.pitch;
  const auto slices =
      allocate<Accumulator<T>>(gpu, arguments.slice_size * shape.blocks_z * slices_per_split);
  arguments.slices = slices.get();
  if (shape.blocks_z > 0) launch(gpu, kernel, shape, arguments);
  if (filter.group_inputs % 4 == 0) {
    for_each(gpu, filter.weights() / 4, AddSlices<T, 4>{arguments, slices_per_split, result});
  } else {
    for_each(gpu, filter.weights(), AddSlices<T, 1>{arguments, slices_per_split, result});
  }
}

template <class T>
void weight_gradient(const Cuda& gpu, const WeightGradientProblem<T, Cuda>& problem,
                     Accumulator<T>* result) {
  const FilterShape& shape = problem.shape;
  const Rows rows = problem.output_rows;
  const PairLists lists =
      problem.pairs && rows.capacity > 0 ? pair_lists(gpu, *problem.pairs) : PairLists{};
  SplitArguments<T> arguments{{lists.pairs.get(), lists.counts.get(), rows},
                              shape,
                              {problem.gradient.data, 1, shape.groups},
                              {problem.input.data, 1, shape.groups}};
  if (shape.depthwise()) {
    return reduce_splits(
        gpu, depthwise_gradient_kernel<T>,
        LaunchShape{.blocks = ceil_div(shape.groups, warp_size), .threads = gradient_threads},
        arguments, depthwise_splits, gradient_warps, result);
  }
  const auto gradient = in_whole_chunks(gpu, problem.gradient, rows, shape.groups);
  const auto input = in_whole_chunks(gpu, problem.input, problem.input_rows, shape.groups);
  arguments.gradient = {gradient.get(), round_up(shape.group_outputs, run_length<T>), shape.groups};
  arguments.input = {input.get(), round_up(shape.group_inputs, run_length<T>), shape.groups};

  with_gradient_tile(GradientTiles<T>{}, gpu_state(gpu), shape, [&]<class Row>(Row) {
    using Tile = GradientTile<T, Row::size>;
    arguments.pitch = round_up(shape.group_inputs, Tile::size);
    reduce_splits(gpu, weight_gradient_kernel<T, Tile>,
                  LaunchShape{.blocks = gradient_tiles(shape, Tile::size),
                              .threads = gradient_threads,
                              .shared_bytes = Tile::stages * sizeof(typename Tile::Stage)},
                  arguments, Row::splits, Tile::slices, result);
  });
}

}  // namespace spvox::detail
