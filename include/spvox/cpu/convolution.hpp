// Sparse convolution on the CPU: each thread takes a band of outputs, goes over it tap by tap, and
// ends it with the epilogue. A row adds its taps in order, so threads never change a bit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/conv_problem.hpp"
#include "spvox/cpu/pairs.hpp"
#include "spvox/cpu/register_tile.hpp"
#include "spvox/cpu/simd.hpp"

namespace spvox::detail {

/// `[taps, panels, in_channels, panel_width]`, already widened.
template <class T>
struct FilterLayout<T, Cpu> {
  using Element = Accumulator<T>;

  std::int64_t depth;
  int width;
  int taps;

  explicit FilterLayout(const FilterShape& shape)
      : depth(shape.in_channels),
        width(round_up(shape.out_channels, panel_width)),
        taps(shape.taps) {}

  [[nodiscard]] std::int64_t size() const { return offset(taps, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int in, int out) const {
    const int lane = out % panel_width;
    return (std::int64_t{tap} * width + out - lane) * depth + std::int64_t{in} * panel_width + lane;
  }
};

template <class T>
struct BandKernel {
  using Sum = Accumulator<T>;

  const ConvProblem<T, Cpu>& problem;
  const PairTable<Cpu>& table;
  const Band& band;
  const Sum* input;
  Sum* sums;  // [band.slots, layout.width], zero

  template <class Registers>
  SPVOX_INLINE void run() const {
    const FilterLayout<T, Cpu> layout(problem.shape);
    for (int tap = 0; tap < layout.taps; ++tap) {
      multiply_tap<Registers, Sum>({band.of_tap(tap), input,
                                    problem.filter + layout.offset(tap, 0, 0), sums, layout.depth,
                                    layout.width});
    }
    constexpr int lanes = Vector<Sum, Registers::bytes>::lanes;
    const Epilogue<T> epilogue = problem.epilogue;
    for (int slot = 0; slot < band.slots; ++slot) {
      const Sum* row_sums = sums + std::int64_t{slot} * layout.width;
      const int row = table.output_row(band, slot);
      int channel = 0;
      for (; channel + lanes <= epilogue.channels; channel += lanes) {
        epilogue.store(Pack<Sum, lanes>::load(row_sums + channel), row, channel);
      }
      for (; channel < epilogue.channels; ++channel) {
        epilogue.store(Pack<Sum, 1>::load(row_sums + channel), row, channel);
      }
    }
  }
};

template <class T>
struct WidenKernel {
  const T* source;
  Accumulator<T>* target;
  std::int64_t count;

  template <class Registers>
  SPVOX_INLINE void run() const {
    constexpr int lanes = Vector<Accumulator<T>, Registers::bytes>::lanes;
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      const auto narrow = Pack<T, lanes>::load(source + i);
      for (int lane = 0; lane < lanes; ++lane) target[i + lane] = narrow[lane];
    }
    for (; i < count; ++i) target[i] = source[i];
  }
};

/// Converting a narrow input once beats converting it for every tap that reads it.
template <class T>
Buffer<const Accumulator<T>> widened(const Cpu& cpu, const T* input, std::int64_t count) {
  if constexpr (std::is_same_v<T, Accumulator<T>>) {
    return {Buffer<void>(), input};
  } else {
    constexpr std::int64_t grain = 1 << 16;
    const auto wide = allocate<Accumulator<T>>(cpu, count);
    run_tasks(cpu, ceil_div(count, grain), [&](std::int64_t task) {
      const std::int64_t first = task * grain;
      run_vectorized(cpu.instruction_set(), WidenKernel<T>{input + first, wide.get() + first,
                                                           lesser(grain, count - first)});
    });
    return wide;
  }
}

template <class T>
void convolve(const Cpu& cpu, const PairTable<Cpu>& table, const ConvProblem<T, Cpu>& problem) {
  const FilterLayout<T, Cpu> layout(problem.shape);
  const auto input = widened(cpu, problem.input, problem.input_rows.count() * layout.depth);
  run_tasks(cpu, std::ssize(table.bands), [&](std::int64_t i) {
    const Band& band = table.bands[i];
    const auto sums = allocate_zeros<Accumulator<T>>(cpu, std::int64_t{band.slots} * layout.width);
    run_vectorized(cpu.instruction_set(),
                   BandKernel<T>{problem, table, band, input.get(), sums.get()});
  });
}

}  // namespace spvox::detail
