// The gradient of a convolution's weights on the CPU: for each tap, the sum over its pairs of input
// times output gradient. A task takes some taps of a fixed stretch of bands, and the stretches are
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
  const Sum* next[2][most];  // the same two, of the pairs that follow
  int count;
  unsigned tiles;  // how many have read them
};

/// Keeps the sums of `Height` input channels by `Width` vectors of output channels in registers
/// while it walks the pairs.
template <class Sum, int Bytes, int Height, int Width>
struct OuterTile {
  using Lanes = typename Vector<Sum, Bytes>::Type;
  static constexpr int lanes = Vector<Sum, Bytes>::lanes;

  static SPVOX_INLINE void add(PairRows<Sum>& rows, int in, int out, Matrix<Sum> totals) {
    step(rows, in, out, totals, std::make_integer_sequence<int, Width>{},
         std::make_integer_sequence<int, Height * Width>{});
  }

  template <int... Col, int... Cell>
  static SPVOX_INLINE void step(PairRows<Sum>& rows, int in, int out, Matrix<Sum> totals,
                                std::integer_sequence<int, Col...>,
                                std::integer_sequence<int, Cell...>) {
    Lanes sums[Height * Width];
    (load_vector(sums[Cell], totals.data + Cell / Width * totals.pitch + Cell % Width * lanes),
     ...);
    // Each tile fetches one line of each input or gradient that comes next.
    const Sum* const* next = rows.next[rows.tiles % 2];
    const std::uintptr_t line = rows.tiles++ / 2 * cache_line;
    for (int pair = 0; pair < rows.count; ++pair) {
      prefetch<Cache::first>(reinterpret_cast<std::uintptr_t>(next[pair]) + line);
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
    const auto in_band = static_cast<int>(band.end_of(shape.taps) - pairs.data());
    for (int first = 0; first < count; first += rows.count) {
      rows.count = (count - first) / ceil_div(count - first, rows.most);  // no short last turn
      rows.tiles = 0;
      for (int i = 0; i < rows.count; ++i) {
        const Pair* const pair = pairs.data() + first + i;
        locate(*pair, rows.inputs[i], rows.gradients[i]);
        locate(pair[lesser(rows.count, in_band - 1 - first - i)], rows.next[0][i], rows.next[1][i]);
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

  SPVOX_INLINE void locate(Pair pair, const Sum*& input_row, const Sum*& gradient_row) const {
    input_row = input.data + std::int64_t{pair.input} * input.pitch;
    gradient_row = gradient.data + std::int64_t{band.output_row(pair.slot)} * gradient.pitch;
  }

  struct ChannelProducts {
    const PairRows<Sum>& rows;
    Sum* totals;

    template <int N>
    SPVOX_INLINE void visit(std::int64_t /*row*/, int channel) const {
      auto sums = Pack<Sum, N>::load(totals + channel);
      for (int pair = 0; pair < rows.count; ++pair) {
        if constexpr (N > 1) {
          for (const auto& next : rows.next) prefetch<Cache::first>(next[pair] + channel);
        }
        const auto values = Pack<Sum, N>::load(rows.inputs[pair] + channel);
        const auto factors = Pack<Sum, N>::load(rows.gradients[pair] + channel);
        for (int i = 0; i < N; ++i) sums[i] += values[i] * factors[i];
      }
      sums.store(totals + channel);
    }
  };

  struct GroupProducts {
    const BandOuterProducts& all;
    PairRows<Sum>& rows;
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

  // Large filters get fewer stretches, since each has sums of its own.
  const std::int64_t tap_size = std::int64_t{shape.in_channels()} * width;
  const auto most_stretches = std::clamp<std::int64_t>((1 << 23) / (tap_size * shape.taps), 1, 64);
  const auto length = greater<std::int64_t>(4, ceil_div<std::int64_t>(bands, most_stretches));
  const auto stretches = ceil_div<std::int64_t>(bands, length);
  const std::int64_t parts = stretches * shape.taps;
  const auto partial = allocate<Sum>(cpu, parts * tap_size);
  // A band's rows stay in the second-level cache while a task goes through its taps. It takes as
  // many as leave room for their sums, and leave each thread several tasks.
  const auto room =
      lesser<std::int64_t>((1 << 18) / (tap_size * sizeof(Sum)), parts / 8 / cpu.threads());
  const auto turns = ceil_div<std::int64_t>(shape.taps, greater<std::int64_t>(room, 1));
  run_tasks(cpu, stretches * turns, [&](std::int64_t task) {
    const std::int64_t stretch = task / turns;
    const auto first_tap = static_cast<int>(task % turns * shape.taps / turns);
    const auto end_tap = static_cast<int>((task % turns + 1) * shape.taps / turns);
    Sum* totals = partial.get() + stretch * shape.taps * tap_size;
    std::fill(totals + first_tap * tap_size, totals + end_tap * tap_size, Sum{0});
    const auto end = lesser<std::int64_t>((stretch + 1) * length, bands);
    for (std::int64_t i = stretch * length; i < end; ++i) {
      with_band(problem.pairs, problem.output_rows, i, [&](const Band& band) {
        for (int tap = first_tap; tap < end_tap; ++tap) {
          run_vectorized(cpu.instruction_set(),
                         BandOuterProducts<Sum>{band,
                                                tap,
                                                shape,
                                                {input.get(), problem.input.pitch},
                                                {gradient.get(), shape.groups * width},
                                                width,
                                                totals + tap * tap_size});
        }
      });
    }
  });

  run_tasks(cpu, shape.taps, [&](std::int64_t tap) {
    Sum* totals = partial.get() + tap * tap_size;
    for (std::int64_t part = tap + shape.taps; part < parts; part += shape.taps) {
      std::transform(totals, totals + tap_size, partial.get() + part * tap_size, totals, Plus{});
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
