// Pooling and depthwise convolution on CUDA. Channels do not mix, so there is nothing to stage: a
// thread keeps one run of one output in registers, and its row's threads read whole input rows.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/pairs/table.cuh"
#include "spvox/detail/cuda/runs.cuh"
#include "spvox/detail/kernel/conv_problem.hpp"
#include "spvox/detail/kernel/readers.hpp"

namespace spvox::detail {

template <class Types, class Reducer>
struct ReduceWindow {
  using Input = typename Types::Input;
  using Sum = typename Types::Sum;

  /// A tap costs two loads, one after the other. Those of this many taps overlap.
  static constexpr int batch = 4;

  PairView pairs;
  Matrix<const Input> input;
  Reducer reducer;
  Epilogue<typename Types::Output> epilogue;

  /// Follows the mask, so a large kernel costs only its occupied taps. Scheduled neighbours have
  /// similar masks, which keeps a warp's rows in step.
  template <int N>
  __device__ void visit(std::int64_t slot, int channel) const {
    const int row = pairs.scheduled(static_cast<int>(slot));
    auto total = repeated<Sum, N>(reducer.initial());
    int count = 0;
    for (int word = 0; word < pairs.words; ++word) {
      std::uint32_t mask = pairs.mask(row, word);
      count += __popc(mask);
      while (mask != 0) add_batch(total, row, channel, word * taps_per_word, mask);
    }
    reducer.finish(total, count);
    epilogue.store(total, row, channel);
  }

  /// Takes the lowest taps out of `mask`. A short batch loads its last tap again, and drops it.
  template <int N>
  __device__ void add_batch(Pack<Sum, N>& total, int row, int channel, int first_tap,
                            std::uint32_t& mask) const {
    const int present = __popc(mask);
    int taps[batch];
    Pack<Input, N> values[batch];
    int tap = 0;
    SPVOX_UNROLL
    for (int i = 0; i < batch; ++i, mask &= mask - 1) {
      taps[i] = tap = i < present ? first_tap + __ffs(static_cast<int>(mask)) - 1 : tap;
      values[i] = input.template load<N>(pairs.neighbor(row, tap), channel);
    }
    SPVOX_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (i < present) reducer.add(total, convert_each<Sum>(values[i]), taps[i], channel);
    }
  }
};

template <class Types, class Reducer>
void reduce_windows(const Cuda& gpu, const ConvProblem<Types, Cuda>& problem,
                    const Reducer& reducer) {
  for_each_run<typename Types::Input>(
      gpu, problem.output_rows, problem.input.pitch,
      ReduceWindow<Types, Reducer>{PairView(problem.pairs), problem.input, reducer,
                                   problem.epilogue});
}

}  // namespace spvox::detail
