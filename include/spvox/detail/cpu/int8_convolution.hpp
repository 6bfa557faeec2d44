// The CPU's convolution in int8: the same bands and tiles, with four channels in a word.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>

#include "spvox/detail/cpu/convolution.hpp"
#include "spvox/detail/kernel/int8.hpp"
#include "spvox/detail/kernel/pack_weights.hpp"

namespace spvox::detail {

/// Panels of words, and after them `[groups, taps, width]` corrections for shifted inputs. Where
/// `has_blocks`, the panels follow once more, for a `BlockTile`.
template <>
struct FilterLayout<Int8Types, Cpu> {
  using Element = std::int8_t;

  Panels words;

  explicit FilterLayout(const FilterShape& shape) : words(shape, 4) {}

  [[nodiscard]] bool has_blocks() const {
    return words.depth % 2 == 0 && all_dot_products().int8.back() == Int8Dots::smmla;
  }
  [[nodiscard]] std::int64_t first_block() const {
    return words.size() + words.size() / words.depth;
  }
  [[nodiscard]] std::int64_t size() const {
    return 4 * (first_block() + (has_blocks() ? words.size() : 0));
  }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int in, int out) const {
    return 4 * words.offset(tap, group, in / 4, out) + in % 4;
  }
};

inline Buffer<std::int8_t> run_packing(
    const Cpu& cpu,
    PackWeights<std::int8_t, std::int8_t, std::int8_t, FilterLayout<Int8Types, Cpu>> job) {
  const Panels& words = job.layout.words;
  const auto packed = allocate_zeros<std::int32_t>(cpu, job.layout.size() / 4);
  job.packed = reinterpret_cast<std::int8_t*>(packed.get());
  for (std::int64_t i = 0; i < job.calls(); ++i) job(i);
  for (std::int64_t word = 0; word < words.size(); ++word) {
    const std::int64_t output = word / panel_width / words.depth * panel_width + word % panel_width;
    for (int part = 0; part < SingleBytes::parts; ++part)
      packed.get()[words.size() + output] -=
          128 * SingleBytes::input_word(packed.get()[word], part);
  }
  if (job.layout.has_blocks()) {
    interleave_lines(packed.get(), words.size() / panel_width,
                     packed.get() + job.layout.first_block());
  }
  return {packed, job.packed};
}

/// Each group of each row in whole words, as `Dot` wants them.
template <class Dot>
Buffer<const std::int32_t> input_words(const Cpu& cpu, const ConvProblem<Int8Types, Cpu>& problem,
                                       const FilterShape& shape) {
  const int channels = shape.group_inputs;
  const int depth = ceil_div(channels, 4);
  const std::int64_t lines = std::int64_t{problem.input_rows.count()} * shape.groups;
  const std::int8_t* bytes = problem.input.data;
  const auto padded = allocate_zeros<std::int8_t>(cpu, channels % 4 == 0 ? 0 : lines * depth * 4);
  if (padded) {
    for_each(cpu, lines, [=, target = padded.get()](std::int64_t line) {
      std::memcpy(target + line * depth * 4, bytes + line * channels, channels);
    });
    bytes = padded.get();
  }
  if constexpr (requires { Dot::input_word(0, 0); }) {
    const auto words = allocate<std::int32_t>(cpu, lines * depth * Dot::parts);
    for_each(cpu, lines * depth, [=, target = words.get()](std::int64_t i) {
      std::int32_t word = 0;
      std::memcpy(&word, bytes + 4 * i, sizeof word);
      for (int part = 0; part < Dot::parts; ++part)
        target[i * Dot::parts + part] = Dot::input_word(word, part);
    });
    return words;
  } else {
    return {padded, reinterpret_cast<const std::int32_t*>(bytes)};
  }
}

inline bool any_negative(const Cpu& cpu, Matrix<const std::int8_t> input, Rows rows) {
  constexpr std::int64_t grain = 1 << 17;
  const std::int64_t size = std::int64_t{rows.count()} * input.pitch;
  std::atomic<bool> found = false;
  run_tasks(cpu, ceil_div(size, grain), [&](std::int64_t task) {
    const std::int8_t* first = input.data + task * grain;
    const std::int8_t* end = input.data + lesser(size, (task + 1) * grain);
    if (!found && std::accumulate(first, end, std::int8_t{0}, std::bit_or()) < 0) found = true;
  });
  return found;
}

/// A template, so that a program without int8 compiles none of it.
template <std::same_as<Int8Types> Types>
void multiply_windows(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                      const FilterShape& shape, const void* filter) {
  const FilterLayout<Types, Cpu> layout(shape);
  const auto with = [&]<class Dot>(Dot, const auto& run) {
    const auto input = input_words<Dot>(cpu, problem, shape);
    const auto* weights = static_cast<const std::int32_t*>(filter);
    multiply_bands<Dot>(cpu, problem, shape, layout.words, input.get(),
                        weights + (Dot::in_blocks ? layout.first_block() : 0), run);
  };
#ifdef SPVOX_X86_VECTORS
  const auto by_sign = [&](auto positive, auto any, const auto& run) {
    any_negative(cpu, problem.input, problem.input_rows) ? with(any, run) : with(positive, run);
  };
  const auto on_avx2 = [](const auto& band) { run_avx2(band); };
#endif
  switch (Access::state(cpu)->dots.int8.back()) {
#ifdef SPVOX_X86_VECTORS
    case Int8Dots::avx512_vnni:
      return by_sign(Vnni{}, ShiftedVnni{}, [](const auto& band) { run_avx512(band); });
    case Int8Dots::avx_vnni: return by_sign(Vnni{}, ShiftedVnni{}, on_avx2);
    case Int8Dots::avx2: return by_sign(PositiveBytes{}, BytePairs{}, on_avx2);
#elif defined(SPVOX_ARM_VECTORS) && defined(__linux__)
    case Int8Dots::smmla:
      if (layout.has_blocks()) return with(Smmla{}, RunOn<Registers<16, 32>>{});
      [[fallthrough]];
    case Int8Dots::sdot: return with(ArmDot{}, RunOn<Registers<16, 32>>{});
#endif
#ifdef SPVOX_GNU_EXTENSIONS
    case Int8Dots::vectors: return with(SingleBytes{}, RunOn<Registers<16, 16>>{});
#endif
    default: return with(SingleBytes{}, RunOn<Registers<0, 16>>{});
  }
}

}  // namespace spvox::detail
