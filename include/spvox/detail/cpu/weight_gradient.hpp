// The gradient of a convolution's weights on the CPU: for each tap, the sum over its pairs of input
// times output gradient. A task takes one tap of a fixed stretch of bands, and the stretches are
// added in order, so threads never change a bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "spvox/detail/cpu/bands.hpp"
#include "spvox/detail/cpu/register_tile.hpp"
#include "spvox/detail/cpu/runs.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"
#include "spvox/detail/kernel/readers.hpp"

namespace spvox::detail {

/// The rows of some pairs: few enough to stay in the first-level cache while every tile reads them.
template <class Sum>
struct PairRows {
  static constexpr int most = 48;

  const Sum* inputs[most];
  const Sum* gradients[most];
  int count;
};

/// Keeps the sums of `Height` input channels by `Width` vectors of output channels in registers
/// while it walks the pairs.
template <class Sum, int Bytes, int Height, int Width>
struct OuterTile {
  using Lanes = typename Vector<Sum, Bytes>::Type;
  static constexpr int lanes = Vector<Sum, Bytes>::lanes;

  static SPVOX_INLINE void add(const PairRows<Sum>& rows, int in, int out, Matrix<Sum> totals) {
    step(rows, in, out, totals, std::make_integer_sequence<int, Width>{},
         std::make_integer_sequence<int, Height * Width>{});
  }

  template <int... Col, int... Cell>
  static SPVOX_INLINE void step(const PairRows<Sum>& rows, int in, int out, Matrix<Sum> totals,
                                std::integer_sequence<int, Col...>,
                                std::integer_sequence<int, Cell...>) {
    Lanes sums[Height * Width];
    (load_vector(sums[Cell], totals.data + Cell / Width * totals.pitch + Cell % Width * lanes),
     ...);
    for (int pair = 0; pair < rows.count; ++pair) {
      const Sum* input = rows.inputs[pair] + in;
      Lanes factors[Width];
      (load_vector(factors[Col], rows.gradients[pair] + out + Col * lanes), ...);
      ((sums[Cell] += input[Cell / Width] * factors[Cell % Width]), ...);
    }
    (store_vector(totals.data + Cell / Width * totals.pitch + Cell % Width * lanes, sums[Cell]),
     ...);
  }
};

/// Adds one band's pairs of one tap to `totals`: `[groups, group_inputs, width]`, or `[channels]`
/// if the layer is depthwise.
template <class Sum>
struct BandOuterProducts {
  const Band& band;
  int tap;
  FilterShape shape;
  Matrix<const Sum> input;
  Matrix<const Sum> gradient;  // each group padded to `width`
  int width;
  Sum* totals;

  template <class Registers>
  SPVOX_INLINE void run() const {
    const std::span<const Pair> pairs = band.of_tap(tap);
    PairRows<Sum> rows;
    const auto count = static_cast<int>(pairs.size());
    for (int first = 0; first < count; first += rows.count) {
      rows.count = (count - first) / ceil_div(count - first, rows.most);  // no short last turn
      for (int i = 0; i < rows.count; ++i) {
        const Pair pair = pairs[first + i];
        rows.inputs[i] = input.data + std::int64_t{pair.input} * input.pitch;
        rows.gradients[i] =
            gradient.data + std::int64_t{band.output_row(pair.slot)} * gradient.pitch;
        fetch(rows.inputs[i], input.pitch);
        fetch(rows.gradients[i], gradient.pitch);
      }
      if (shape.depthwise()) {
        visit_runs<Sum, Registers>(ChannelProducts{rows, totals}, 0, shape.groups);
      } else {
        for (int group = 0; group < shape.groups; ++group) {
          cover_width<Registers, Sum>(width, GroupProducts{*this, rows, group});
        }
      }
    }
  }

  /// The first tile would wait for these lines one after another.
  static SPVOX_INLINE void fetch(const Sum* row, int channels) {
    for (int i = 0; i < lesser(channels, 64); i += cache_line / sizeof(Sum))
      prefetch<Cache::first>(reinterpret_cast<std::uintptr_t>(row + i));
  }

  struct ChannelProducts {
    const PairRows<Sum>& rows;
    Sum* totals;

    template <int N>
    SPVOX_INLINE void visit(std::int64_t /*row*/, int channel) const {
      auto sums = Pack<Sum, N>::load(totals + channel);
      for (int pair = 0; pair < rows.count; ++pair) {
        const auto values = Pack<Sum, N>::load(rows.inputs[pair] + channel);
        const auto factors = Pack<Sum, N>::load(rows.gradients[pair] + channel);
        for (int i = 0; i < N; ++i) sums[i] += values[i] * factors[i];
      }
      sums.store(totals + channel);
    }
  };

  struct GroupProducts {
    const BandOuterProducts& all;
    const PairRows<Sum>& rows;
    int group;

    /// Covers the group's input channels from `first` on, with ever shorter tiles.
    template <int Bytes, int Height, int Width>
    SPVOX_INLINE void columns(int out, int first = 0) const {
      const int depth = all.shape.group_inputs;
      const int pitch = all.width;
      for (; first + Height <= depth; first += Height) {
        const int in = group * depth + first;
        OuterTile<Sum, Bytes, Height, Width>::add(
            rows, in, group * pitch + out, {all.totals + std::int64_t{in} * pitch + out, pitch});
      }
      if constexpr (Height > 1) columns<Bytes, (Height > 4 ? 4 : 1), Width>(out, first);
    }
  };
};

/// The output gradient in the type of its sums, with each group padded to `width`.
template <class T>
Buffer<const Accumulator<T>> in_whole_panels(const Cpu& cpu,
                                             const WeightGradientProblem<T, Cpu>& problem,
                                             int width) {
  const FilterShape& shape = problem.shape;
  const Matrix<const T> gradient = problem.gradient;
  if (width == shape.group_outputs)
    return widened<Accumulator<T>>(cpu, gradient, problem.output_rows);
  const int pitch = shape.groups * width;
  const auto padded =
      allocate_zeros<Accumulator<T>>(cpu, std::int64_t{problem.output_rows.count()} * pitch);
  for (int group = 0; group < shape.groups; ++group) {
    for_each_run<T>(
        cpu, problem.output_rows, shape.group_outputs,
        Transfer{Matrix<const T>{gradient.data + group * shape.group_outputs, gradient.pitch},
                 Matrix<Accumulator<T>>{padded.get() + group * width, pitch}});
  }
  return padded;
}

template <class T>
void weight_gradient(const Cpu& cpu, const WeightGradientProblem<T, Cpu>& problem,
                     Accumulator<T>* result) {
  using Sum = Accumulator<T>;
  const FilterShape& shape = problem.shape;
  const int bands = Band::count_for(problem.output_rows.count());
  if (bands == 0) return fill_bytes(cpu, result, 0, shape.weights() * sizeof(Sum));

  const int width = shape.depthwise() ? 1 : round_up(shape.group_outputs, panel_width);
  const auto input = widened<Sum>(cpu, problem.input, problem.input_rows);
  const auto gradient = in_whole_panels(cpu, problem, width);

  // The taps of a stretch follow one another, so that its rows stay in the second-level cache.
  // Large filters get fewer stretches, since each has sums of its own.
  const std::int64_t tap_size = std::int64_t{shape.in_channels()} * width;
  const auto most_stretches = std::clamp<std::int64_t>((1 << 23) / (tap_size * shape.taps), 1, 64);
  const auto length = greater<std::int64_t>(4, ceil_div<std::int64_t>(bands, most_stretches));
  const std::int64_t tasks = ceil_div<std::int64_t>(bands, length) * shape.taps;
  const auto partial = allocate<Sum>(cpu, tasks * tap_size);
  run_tasks(cpu, tasks, [&](std::int64_t task) {
    Sum* totals = partial.get() + task * tap_size;
    std::fill_n(totals, tap_size, Sum{0});
    const std::int64_t first = task / shape.taps * length;
    for (std::int64_t i = first; i < lesser<std::int64_t>(first + length, bands); ++i) {
      with_band(problem.pairs, problem.output_rows, i, [&](const Band& band) {
        run_vectorized(cpu.instruction_set(),
                       BandOuterProducts<Sum>{band,
                                              static_cast<int>(task % shape.taps),
                                              shape,
                                              {input.get(), problem.input.pitch},
                                              {gradient.get(), shape.groups * width},
                                              width,
                                              totals});
      });
    }
  });

  run_tasks(cpu, shape.taps, [&](std::int64_t tap) {
    Sum* totals = partial.get() + tap * tap_size;
    for (std::int64_t task = tap + shape.taps; task < tasks; task += shape.taps) {
      std::transform(totals, totals + tap_size, partial.get() + task * tap_size, totals, Plus{});
    }
    const std::int64_t depth = shape.group_inputs;
    for (int out = 0; out < shape.out_channels(); ++out) {
      const Sum* column =
          totals + out / shape.group_outputs * depth * width + out % shape.group_outputs;
      Sum* line = result + (std::int64_t{out} * shape.taps + tap) * depth;
      for (std::int64_t in = 0; in < depth; ++in) line[in] = column[in * width];
    }
  });
}

}  // namespace spvox::detail
