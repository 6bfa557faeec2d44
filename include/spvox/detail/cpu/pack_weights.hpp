// Packs weights for the CPU's convolution, one whole cache line after another.
#pragma once

#include <algorithm>
#include <cstdint>

#include "spvox/detail/cpu/convolution.hpp"
#include "spvox/detail/kernel/pack_weights.hpp"

namespace spvox::detail {

/// Writes `panel[depth, panel_width]` from `source[k * step + lane * lane_step]`, and zeros past
/// the first `lanes`.
template <class T, class Stored, class Element>
void fill_panel(Element* panel, std::int64_t depth, int lanes, const Stored* source,
                std::int64_t step, std::int64_t lane_step) {
  for (std::int64_t k = 0; k < depth; ++k, panel += panel_width) {
    for (int lane = 0; lane < lanes; ++lane) {
      panel[lane] = convert<Element>(convert<T>(source[k * step + lane * lane_step]));
    }
    std::fill(panel + lanes, panel + panel_width, Element{0});
  }
}

/// Writes each two lines of a panel of widened bf16 as one, with the first in its lower halves.
inline void pair_lines(const float* panel, std::int64_t depth, float* pairs) {
  for (std::int64_t k = 0; k < depth; k += 2, panel += 2 * panel_width, pairs += panel_width) {
    for (int lane = 0; lane < panel_width; ++lane) {
      pairs[lane] = bit_cast<float>(bit_cast<std::uint32_t>(panel[lane]) >> 16 |
                                    bit_cast<std::uint32_t>(panel[panel_width + lane]));
    }
  }
}

template <class T, class Stored, class Element, class Types>
Buffer<Element> run_packing(const Cpu& cpu,
                            PackWeights<T, Stored, Element, FilterLayout<Types, Cpu>> job) {
  const FilterShape& shape = job.shape;
  const bool forward = job.orientation == Orientation::forward;
  const bool mirrored = job.orientation == Orientation::transposed_and_mirrored;
  const std::int64_t output_step = std::int64_t{shape.taps} * shape.group_inputs;
  const std::int64_t step = forward ? 1 : output_step;
  const std::int64_t lane_step = forward ? output_step : 1;
  const int channels = forward ? shape.group_outputs : shape.group_inputs;

  const std::int64_t size = job.layout.size();
  const bool paired = job.layout.has_bfloat16_pairs();
  auto packed = allocate<Element>(cpu, paired ? size + size / 2 : size);
  run_tasks(cpu, std::int64_t{shape.groups} * shape.taps, [&](std::int64_t task) {
    const auto group = static_cast<int>(task / shape.taps);
    const auto tap = static_cast<int>(task % shape.taps);
    const Stored* source = job.weight + output_step * group * shape.group_outputs +
                           std::int64_t{mirrored ? shape.taps - 1 - tap : tap} * shape.group_inputs;
    for (int first = 0; first < channels; first += panel_width) {
      const std::int64_t offset = job.layout.offset(tap, group, 0, first);
      fill_panel<T>(packed.get() + offset, job.layout.depth, lesser(panel_width, channels - first),
                    source + first * lane_step, step, lane_step);
      if constexpr (std::is_same_v<T, BFloat16>) {
        if (paired)
          pair_lines(packed.get() + offset, job.layout.depth, packed.get() + size + offset / 2);
      }
    }
  });
  return packed;
}

}  // namespace spvox::detail
