// Packs weights for the CPU's convolution, one whole cache line after another.
#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include "spvox/detail/cpu/convolution.hpp"
#include "spvox/detail/kernel/pack_weights.hpp"

namespace spvox::detail {

/// Writes the panels of one tap and group, with zeros past its outputs.
template <class T, class Stored, class Element>
struct FillPanels {
  WeightSource<Stored> source;  // from that tap and group on
  int depth;
  int outputs;
  Element* panels;

  template <class Registers>
  SPVOX_INLINE void run() const {
    const FillPanels local = *this;  // stores cannot alias a local
    const int whole_outputs = outputs - outputs % panel_width;
    const int whole_depth = source.out_step == 1 ? depth : depth - depth % panel_width;
    if (source.out_step == 1) {
      for (int in = 0; in < whole_depth; ++in) {
        for (int out = 0; out < whole_outputs; out += panel_width)
          read_line(local.line(in, out), local.source.at(0, 0, in, out));
      }
    } else {
      for (int out = 0; out < whole_outputs; out += panel_width) {
        for (int in = 0; in < whole_depth; in += panel_width) local.transpose(in, out);
      }
    }
    for (int out = 0; out < local.outputs; out += panel_width) {
      for (int in = out < whole_outputs ? whole_depth : 0; in < local.depth; ++in)
        local.gather_line(in, out);
    }
  }

  [[nodiscard]] SPVOX_INLINE Element* line(int in, int out) const {
    return panels + std::int64_t{out} * depth + std::int64_t{in} * panel_width;
  }

  /// Through `T`, so that the wider type still has the same weights.
  static SPVOX_INLINE void read_line(Element* target, const Stored* values) {
    convert_each<Element>(convert_each<T>(Pack<Stored, panel_width>::load(values))).store(target);
  }

  SPVOX_INLINE void gather_line(int in, int out) const {
    Stored values[panel_width] = {};
    const Stored* first = source.at(0, 0, in, out);
    for (int lane = 0; lane < lesser(panel_width, outputs - out); ++lane)
      values[lane] = first[lane * source.out_step];
    read_line(line(in, out), values);
  }

  static constexpr int block = panel_width * panel_width;

  /// Four perfect shuffles transpose a block, and a compiler makes each of two-input permutes.
  SPVOX_INLINE void transpose(int in, int out) const {
    static_assert(panel_width == 16);
    alignas(cache_line) Element even[block];
    alignas(cache_line) Element odd[block];
    for (int lane = 0; lane < panel_width; ++lane)
      read_line(even + lane * panel_width, source.at(0, 0, in, out + lane));
    shuffle(odd, even);
    shuffle(even, odd);
    shuffle(odd, even);
    shuffle(line(in, out), odd);
  }

  static SPVOX_INLINE void shuffle(Element* target, const Element* halves) {
    for (int i = 0; i < block / 2; ++i) {
      target[2 * i] = halves[i];
      target[2 * i + 1] = halves[block / 2 + i];
    }
  }
};

/// Writes each two lines of a panel of widened bf16 as one, with the first in its lower halves.
inline void pair_lines(const float* panel, std::int64_t depth, float* pairs) {
  for (std::int64_t k = 0; k < depth; k += 2, panel += 2 * panel_width, pairs += panel_width) {
    for (int lane = 0; lane < panel_width; ++lane) {
      pairs[lane] = bit_cast<float>(bit_cast<std::uint32_t>(panel[lane]) >> 16 |
                                    bit_cast<std::uint32_t>(panel[panel_width + lane]));
    }
  }
}

/// `pairs` may be null.
template <class T, class Stored, class Element>
void pack_tap(const Cpu& cpu, const FilterShape& shape, WeightSource<Stored> source, int tap,
              int group, Element* panels, [[maybe_unused]] Element* pairs) {
  source.first = source.at(tap, group, 0, 0);
  run_vectorized(
      cpu.instruction_set(),
      FillPanels<T, Stored, Element>{source, shape.group_inputs, shape.group_outputs, panels});
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (!pairs) return;
    const auto lines =
        std::int64_t{ceil_div(shape.group_outputs, panel_width)} * shape.group_inputs;
    pair_lines(panels, lines, pairs);
    if constexpr (bfloat16_in_blocks) interleave_lines(pairs, lines / 2, pairs);
  }
}

template <class T, class Stored, class Element, class Types>
Buffer<Element> run_packing(const Cpu& cpu,
                            PackWeights<T, Stored, Element, FilterLayout<Types, Cpu>> job) {
  const FilterShape& shape = job.shape;
  const std::int64_t size = job.layout.size();
  const bool paired = job.layout.has_bfloat16_pairs();
  auto packed = allocate<Element>(cpu, paired ? size + size / 2 : size);
  run_tasks(cpu, std::int64_t{shape.groups} * shape.taps, [&](std::int64_t task) {
    const auto group = static_cast<int>(task / shape.taps);
    const auto tap = static_cast<int>(task % shape.taps);
    const std::int64_t offset = job.layout.offset(tap, group, 0, 0);
    pack_tap<T>(cpu, shape, job.source, tap, group, packed.get() + offset,
                paired ? packed.get() + size + offset / 2 : nullptr);
  });
  return packed;
}

/// Each band packs the taps that it has, one at a time, into memory that stays in its cache. With
/// more bands than this, packing them all once is quicker.
inline constexpr int most_bands_in_place = 4;

template <class T>
bool multiply_in_place(const Cpu& cpu, const ConvProblem<TypesOf<T>, Cpu>& problem,
                       const GivenWeight<T>& weight) {
  using Sum = Accumulator<T>;
  if (Band::count_for(problem.output_rows.count()) > most_bands_in_place) return false;
  const FilterShape shape = weight.turned();
  const FilterLayout<TypesOf<T>, Cpu> layout(shape);
  const std::int64_t words = layout.depth * layout.width;
  const bool paired = multiplies_pairs(cpu, layout);
  const auto pack = [&](int tap, int group, Sum* scratch) {
    Sum* pairs = paired ? scratch + words : nullptr;
    weight.visit([&](const auto* values) {
      pack_tap<T>(cpu, shape, weight.source(values), tap, group, scratch, pairs);
    });
    return paired ? pairs : scratch;
  };
  const TapPacker<Sum> packer{paired ? words + words / 2 : words, std::cref(pack)};
  multiply_windows(cpu, problem, shape, nullptr, &packer);
  return true;
}

template <class T>
std::pair<Buffer<const void>, Buffer<const void>> pack_both_ways(const Cpu& /*cpu*/,
                                                                 const GivenWeight<T>& /*weight*/) {
  return {};
}

}  // namespace spvox::detail
