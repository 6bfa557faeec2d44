// Sparse convolution on CUDA: prepares the operands, picks a tile and launches the kernel.
#pragma once

#include <cstdint>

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
  const GemmArguments<Types> arguments{
      .plan = {.pairs = PairView(problem.pairs),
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
  const int rows = arguments.rows.capacity;
  const int parts = rows <= arguments.split.most_rows ? tap_parts : 1;
  with_tile(Tiles<Types>{}, gpu_state(gpu), rows, parts, shape, [&]<class Tile>(Tile) {
    launch_implicit_gemm<Types, Tile>(gpu, arguments, shape.groups);
  });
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
