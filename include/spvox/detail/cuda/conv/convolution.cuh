// Sparse convolution on CUDA: prepares the operands, picks a tile and launches the kernel.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/detail/cuda/conv/implicit_gemm.cuh"
#include "spvox/detail/cuda/conv/pack_weights.cuh"
#include "spvox/detail/cuda/conv/tuning.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"
#include "spvox/detail/cuda/runs.cuh"
#include "spvox/detail/kernel/int8.hpp"

namespace spvox::detail {

/// Copies each group of each row into whole chunks, padded with zeros.
template <class T>
struct PadGroups {
  Rows rows;
  int groups;
  int channels;  // of a group
  int chunks;    // that hold those channels, padded
  const T* source;
  T* target;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t group = i / chunks;  // among those of all rows
    if (group >= std::int64_t{rows.count()} * groups) return;
    const int first = static_cast<int>(i - group * chunks) * run_length<T>;
    Pack<T, run_length<T>> chunk{};
    SPVOX_UNROLL
    for (int j = 0; j < run_length<T>; ++j) {
      if (first + j < channels) chunk[j] = source[group * channels + first + j];
    }
    chunk.store(target + i * run_length<T>);
  }
};

/// `input` with each of its groups in whole chunks. One pass over it is cheaper than narrow copies
/// for every tap that reads it.
template <class T>
Buffer<const T> in_whole_chunks(const Cuda& gpu, Matrix<const T> input, Rows rows, int groups) {
  static_assert(run_bytes == chunk_bytes);
  const int channels = input.pitch / groups;
  if (channels % run_length<T> == 0) return {Buffer<void>(), input.data};
  const int chunks = ceil_div(channels, run_length<T>);
  const std::int64_t total = std::int64_t{rows.capacity} * groups * chunks;
  const auto padded = allocate<T>(gpu, total * run_length<T>);
  for_each(gpu, total, PadGroups<T>{rows, groups, channels, chunks, input.data, padded.get()});
  return padded;
}

/// The finer order of the rows of `problem` if it is worth building, and otherwise null.
template <class Types>
Buffer<std::int32_t> fine_schedule(const Cuda& gpu, const ConvProblem<Types, Cuda>& problem,
                                   const FilterShape& shape) {
  const PairTable<Cuda>* const table = problem.pairs;
  const Thresholds& thresholds = gpu_state(gpu).thresholds;
  const Rows rows = problem.output_rows;
  const int likely_rows = rows.capacity / (rows.device_count ? thresholds.capacity_slack : 1);
  const std::int64_t work = shape.weights() / shape.taps * likely_rows;
  if (!table || !table->sort_finely || work == 0 || work < thresholds.fine_order_work) return {};
  return table->fine_schedule.get(gpu, table->device, [&] { return table->sort_finely(*table); });
}

/// Launches a tile of that table. Tuning runs them on an output of its own, since the real one may
/// hold the residual.
template <class Types, class... Rows>
void launch_from(TileTable<Rows...> /*table*/, const Cuda& gpu,
                 const GemmArguments<Types>& arguments, const FilterShape& shape) {
  using Input = typename Types::Input;
  static constexpr TileRule rules[] = {Rows::rule...};
  using Launcher = void (*)(const Cuda&, GemmArguments<Types>, const FilterShape&);
  static constexpr Launcher launchers[] = {launch_implicit_gemm<Types, typename Rows::Tile>...};
  const int rows = arguments.rows.capacity;
  const TileProblem problem{sizeof(Input),
                            is_narrow<Input>,
                            (Rows::Tile::by_warpgroups && ...),
                            shape,
                            rows,
                            rows <= arguments.split.most_rows ? tap_parts : 1};
  if (!gpu.tuning())
    return launchers[row_by_rules(gpu_state(gpu), rules, problem)](gpu, arguments, shape);

  Buffer<void> scratch;
  const int winner = tuned_row(gpu, rules, problem, [&](int row) {
    GemmArguments<Types> trial = arguments;
    if (!scratch)
      scratch = allocate<typename Types::Sum>(gpu, std::int64_t{rows} * shape.out_channels());
    trial.epilogue = {};
    trial.epilogue.channels = arguments.epilogue.channels;
    trial.epilogue.output = static_cast<typename Types::Output*>(scratch.get());
    launchers[row](gpu, trial, shape);
  });
  launchers[winner](gpu, arguments, shape);
}

/// The rows have no say, so that a capacity changes no bit even where the two kinds of tile differ.
template <WarpgroupType T>
bool suits_warpgroups(const Cuda& gpu, const FilterShape& shape) {
  return shape.group_outputs >= least_warpgroup_channels && WeightBoxes::suit(shape) &&
         runs_wgmma(gpu_state(gpu), implicit_gemm_kernel<TypesOf<T>, WarpgroupTiles::First>);
}

/// `filter` has a line of the layout's depth for each tap and output, so many elements apart.
template <class Types>
void multiply_lines(const Cuda& gpu, const ConvProblem<Types, Cuda>& problem,
                    const FilterShape& shape, const void* filter, std::int64_t tap_step,
                    std::int64_t output_step) {
  constexpr std::int64_t weight_bytes = sizeof(typename Types::Weight);
  using Input = typename Types::Input;
  using Output = typename Types::Output;
  const auto input = in_whole_chunks(gpu, problem.input, problem.input_rows, shape.groups);
  const int chunks = ceil_div(shape.group_inputs, run_length<Input>);
  const auto group_bytes = static_cast<unsigned>(chunks * chunk_bytes);
  const auto tap_bytes =
      static_cast<unsigned>(FilterLayout<Types, Cuda>(shape).depth * weight_bytes);
  PairView pairs(problem.pairs);
  if (const auto finer = fine_schedule(gpu, problem, shape)) pairs.schedule = finer.get();
  const GemmArguments<Types> arguments{
      .plan = {.pairs = pairs,
               .group_channels = shape.group_outputs,
               .row_bytes = group_bytes * shape.groups,
               .group_bytes = group_bytes,
               .tap_bytes = tap_bytes,
               .step_taps = static_cast<int>(line_bytes / tap_bytes),
               .step_rest = line_bytes % tap_bytes,
               .input = input.get(),
               .filter = filter,
               .tap_pitch = static_cast<unsigned>(tap_step * weight_bytes),
               .channel_pitch = static_cast<unsigned>(output_step * weight_bytes)},
      .rows = problem.output_rows,
      .epilogue = problem.epilogue,
      .whole_runs = shape.group_outputs % output_run<Output> == 0,
      .split = {most_rows_to_split(gpu_state(gpu), shape)}};
  if constexpr (WarpgroupType<Input> && std::is_same_v<Types, TypesOf<Input>>) {
    if (suits_warpgroups<Input>(gpu, shape))
      return launch_from(WarpgroupTiles{}, gpu, arguments, shape);
  }
  launch_from(Tiles<Types>{}, gpu, arguments, shape);
}

template <class Types>
void multiply_windows(const Cuda& gpu, const ConvProblem<Types, Cuda>& problem,
                      const FilterShape& shape, const void* filter) {
  const std::int64_t depth = FilterLayout<Types, Cuda>(shape).depth;
  multiply_lines(gpu, problem, shape, filter, shape.out_channels() * depth, depth);
}

template <class T>
bool multiply_in_place(const Cuda& gpu, const ConvProblem<TypesOf<T>, Cuda>& problem,
                       const GivenWeight<T>& weight) {
  if (!lies_as_packed(weight)) return false;
  multiply_lines(gpu, problem, weight.shape, weight.values, weight.shape.group_inputs,
                 weight.output_step);
  return true;
}

}  // namespace spvox::detail
