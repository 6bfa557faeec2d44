// Sparse convolution on the CPU: each thread takes a band of outputs, goes over it tap by tap, and
// ends it with the epilogue. A row adds its taps in order, so threads never change a bit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "spvox/cpu/bands.hpp"
#include "spvox/cpu/register_tile.hpp"
#include "spvox/cpu/runs.hpp"
#include "spvox/kernel/conv_problem.hpp"

namespace spvox::detail {

/// `[groups, taps, panels, group_inputs, panel_width]`, already widened.
template <class Types>
struct FilterLayout<Types, Cpu> {
  using Element = typename Types::Sum;

  std::int64_t depth;
  int width;
  int taps;
  int groups;

  explicit FilterLayout(const FilterShape& shape)
      : depth(shape.group_inputs),
        width(round_up(shape.group_outputs, panel_width)),
        taps(shape.taps),
        groups(shape.groups) {}

  [[nodiscard]] std::int64_t size() const { return offset(0, groups, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int in, int out) const {
    const int lane = out % panel_width;
    return ((std::int64_t{group} * taps + tap) * width + out - lane) * depth +
           std::int64_t{in} * panel_width + lane;
  }
};

/// The sums of one group over a band. It does not depend on how features are stored.
template <class Sum>
struct BandProduct {
  const Band& band;
  int taps;
  Matrix<const Sum> input;  // from the group's first channel
  std::int64_t depth;
  const Sum* weights;
  Matrix<Sum> sums;

  template <class Registers>
  SPVOX_INLINE void run() const {
    TapProduct<Sum> product;
    product.depth = depth;
    product.width = sums.pitch;
    for (int tap = 0; tap < taps; ++tap) {
      if (band.of_tap(tap).empty()) continue;
      product.weights = weights + tap * depth * sums.pitch;
      product.aim(band.of_tap(tap), input, sums.data);
      cover_width<Registers, Sum>(sums.pitch, MultiplyTap<Sum>{product});
    }
  }
};

/// Hands a band's sums to the epilogue, as the `channels` from `first_channel` on.
template <class Sum, class Output>
struct BandEpilogue {
  const Band& band;
  Matrix<const Sum> sums;
  int first_channel;
  int channels;
  Epilogue<Output> epilogue;

  template <class Registers>
  SPVOX_INLINE void run() const {
    const BandEpilogue local = *this;
    for (int slot = 0; slot < band.slots; ++slot) visit_runs<Sum, Registers>(local, slot, channels);
  }

  template <int N>
  SPVOX_INLINE void visit(int slot, int channel) const {
    epilogue.store(sums.template load<N>(slot, channel), band.output_row(slot),
                   first_channel + channel);
  }
};

template <class Types>
void multiply_windows(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                      const FilterShape& shape, const void* filter) {
  using Sum = typename Types::Sum;
  const FilterLayout<Types, Cpu> layout(shape);
  const auto* weights = static_cast<const Sum*>(filter);
  const auto input = widened<Sum>(cpu, problem.input, problem.input_rows);
  for_each_band(cpu, problem.pairs, problem.output_rows, [&](const Band& band) {
    const std::int64_t size = std::int64_t{band.slots} * layout.width;
    const auto sums = allocate<Sum>(cpu, size);
    for (int group = 0; group < shape.groups; ++group) {
      std::fill_n(sums.get(), size, Sum{0});
      run_vectorized(cpu.instruction_set(),
                     BandProduct<Sum>{band,
                                      shape.taps,
                                      {input ? input.get() + group * layout.depth : nullptr,
                                       problem.input.pitch},
                                      layout.depth,
                                      weights + layout.offset(0, group, 0, 0),
                                      {sums.get(), layout.width}});
      run_vectorized(cpu.instruction_set(),
                     BandEpilogue<Sum, typename Types::Output>{band,
                                                               {sums.get(), layout.width},
                                                               group * shape.group_outputs,
                                                               shape.group_outputs,
                                                               problem.epilogue});
    }
  });
}

}  // namespace spvox::detail
