// Pooling and depthwise convolution on the CPU. Channels do not mix, so a pair is one pass over a
// row; bands and the epilogue are the convolution's.
#pragma once

#include <algorithm>
#include <cstdint>

#include "spvox/detail/cpu/convolution.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

template <class Sum, class Reducer>
struct BandReduction {
  struct Add {
    Reducer reducer;
    Matrix<const Sum> input;
    Matrix<Sum> totals;
    int tap;
    int slot;

    template <int N>
    SPVOX_INLINE void visit(int row, int channel) const {
      auto total = totals.template load<N>(slot, channel);
      reducer.add(total, input.template load<N>(row, channel), tap, channel);
      totals.store(total, slot, channel);
    }
  };

  struct Finish {
    Reducer reducer;
    Matrix<Sum> totals;
    int count;

    template <int N>
    SPVOX_INLINE void visit(int slot, int channel) const {
      auto total = totals.template load<N>(slot, channel);
      reducer.finish(total, count);
      totals.store(total, slot, channel);
    }
  };

  const Band& band;
  int taps;
  Add first;

  template <class Registers>
  SPVOX_INLINE void run() const {
    Add add = first;
    const int channels = add.totals.pitch;
    int counts[Band::max_slots] = {};
    for (; add.tap < taps; ++add.tap) {
      for (const Pair pair : band.of_tap(add.tap)) {
        add.slot = pair.slot;
        ++counts[pair.slot];
        visit_runs<Sum, Registers>(add, pair.input, channels);
      }
    }
    for (int slot = 0; slot < band.slots; ++slot) {
      visit_runs<Sum, Registers>(Finish{add.reducer, add.totals, counts[slot]}, slot, channels);
    }
  }
};

template <class Types, class Reducer>
void reduce_windows(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                    const Reducer& reducer) {
  using Sum = typename Types::Sum;
  const int channels = problem.input.pitch;
  const int taps = problem.pairs ? problem.pairs->taps : 1;
  const auto input = widened<Sum>(cpu, problem.input, problem.input_rows);
  for_each_band(cpu, problem.pairs, problem.output_rows, [&](const Band& band) {
    const std::int64_t size = std::int64_t{band.slots} * channels;
    const auto totals = allocate<Sum>(cpu, size);
    std::fill_n(totals.get(), size, reducer.initial());
    run_vectorized(
        cpu.instruction_set(),
        BandReduction<Sum, Reducer>{
            band, taps, {reducer, {input.get(), channels}, {totals.get(), channels}, 0, 0}});
    run_vectorized(cpu.instruction_set(),
                   BandEpilogue<Sum, typename Types::Output>{
                       band, {totals.get(), channels}, 0, channels, problem.epilogue});
  });
}

}  // namespace spvox::detail
