// Sparse convolution on the CPU: each thread takes a band of outputs, goes over it tap by tap, and
// ends it with the epilogue. A row adds its taps in order, so threads never change a bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "spvox/detail/cpu/bands.hpp"
#include "spvox/detail/cpu/block_tile.hpp"
#include "spvox/detail/cpu/register_tile.hpp"
#include "spvox/detail/cpu/runs.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

/// Weights as `[groups, taps, panels, depth, panel_width]` words, each of so many input channels.
struct Panels {
  std::int64_t depth;
  int width;
  int taps;
  int groups;

  Panels(const FilterShape& shape, int channels_in_word)
      : depth(ceil_div(shape.group_inputs, channels_in_word)),
        width(round_up(shape.group_outputs, panel_width)),
        taps(shape.taps),
        groups(shape.groups) {}

  [[nodiscard]] std::int64_t size() const { return offset(0, groups, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int word, int out) const {
    const int lane = out % panel_width;
    return ((std::int64_t{group} * taps + tap) * width + out - lane) * depth +
           std::int64_t{word} * panel_width + lane;
  }
};

#ifdef SPVOX_ARM_VECTORS
inline constexpr bool bfloat16_in_blocks = true;
#else
inline constexpr bool bfloat16_in_blocks = false;
#endif

/// Already widened. Where `has_bfloat16_pairs`, the same weights follow with two in a word.
template <class Types>
struct FilterLayout<Types, Cpu> : Panels {
  using Element = typename Types::Sum;

  explicit FilterLayout(const FilterShape& shape) : Panels(shape, 1) {}

  [[nodiscard]] bool has_bfloat16_pairs() const {
    return std::is_same_v<typename Types::Weight, BFloat16> &&
           depth % (bfloat16_in_blocks ? 4 : 2) == 0 && all_dot_products().bfloat16;
  }
};

/// The sums of one group over a band. It does not depend on how features are stored.
template <class Dot>
struct BandProduct {
  using Sum = typename Dot::Sum;

  const Band& band;
  const Panels& panels;
  int group;
  Matrix<const Sum> input;  // from the group's first word
  const Sum* weights;
  Sum* sums;  // [slots, panels.width]
  int first_tap = 0;
  int end_tap = panels.taps;
  std::int64_t skipped = 0;  // the words of `panels` that come before `weights`

  template <class Registers>
  SPVOX_INLINE void run() const {
    TapProduct<Sum> product{input, {sums, panels.width}, panels.depth, band.end_of(panels.taps)};
    for (int tap = first_tap; tap < end_tap; ++tap) {
      if (band.of_tap(tap).empty()) continue;
      product.weights = weights + (panels.offset(tap, group, 0, 0) - skipped);
      if constexpr (Dot::shifted) {
        product.corrections =
            weights + panels.size() + (std::int64_t{group} * panels.taps + tap) * panels.width;
      }
      product.pairs = band.of_tap(tap);
      if constexpr (Dot::in_blocks) {
        using Tile = BlockTile<Dot>;
        for (int channel = 0; channel < panels.width; channel += panel_width)
          multiply_tap<Tile>(product, channel, std::make_integer_sequence<int, Tile::height>{});
      } else {
        cover_width<Registers, Sum>(panels.width, MultiplyTap<Dot>{product});
      }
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
    BandEpilogue local = *this;  // stores cannot alias a local, so its members stay in registers
    for (int slot = 0, slots = band.slots; slot < slots; ++slot) {
      visit_runs<Sum, Registers>(local, band.output_row(slot), local.channels);
      local.sums.data += local.sums.pitch;
    }
  }

  template <int N>
  SPVOX_INLINE void visit(std::int64_t row, int channel) const {
    epilogue.store(Pack<Sum, N>::load(sums.data + channel), row, first_channel + channel);
  }
};

/// Takes the place of packed weights. `pack(tap, group, scratch)` writes that tap's panels, and
/// gives their address.
template <class Sum>
struct TapPacker {
  std::int64_t scratch_words;
  std::function<const Sum*(int, int, Sum*)> pack;
};

/// `input` is in the words of `Dot`, and `run` runs a `BandProduct` with instructions that have it.
template <class Dot, class Types, class Run>
void multiply_bands(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                    const FilterShape& shape, const Panels& panels, const typename Dot::Sum* input,
                    const typename Dot::Sum* weights, const Run& run,
                    const TapPacker<typename Dot::Sum>* packer = nullptr) {
  using Sum = typename Dot::Sum;
  const int words = static_cast<int>(panels.depth) * Dot::parts;
  for_each_band(cpu, problem.pairs, problem.output_rows, [&](const Band& band) {
    const std::int64_t size = std::int64_t{band.slots} * panels.width;
    const auto sums = allocate<Sum>(cpu, size);
    const auto scratch = allocate<Sum>(cpu, packer ? packer->scratch_words : 0);
    for (int group = 0; group < shape.groups; ++group) {
      std::fill_n(sums.get(), size, Sum{0});
      const Matrix<const Sum> rows{input ? input + group * words : nullptr, shape.groups * words};
      if (!packer) run(BandProduct<Dot>{band, panels, group, rows, weights, sums.get()});
      for (int tap = 0; tap < panels.taps && packer; ++tap) {
        if (band.of_tap(tap).empty()) continue;
        run(BandProduct<Dot>{band, panels, group, rows, packer->pack(tap, group, scratch.get()),
                             sums.get(), tap, tap + 1, panels.offset(tap, group, 0, 0)});
      }
      run_vectorized(cpu.instruction_set(),
                     BandEpilogue<Sum, typename Types::Output>{band,
                                                               {sums.get(), panels.width},
                                                               group * shape.group_outputs,
                                                               shape.group_outputs,
                                                               problem.epilogue});
    }
  });
}

template <class Types>
bool multiplies_pairs(const Cpu& cpu, const FilterLayout<Types, Cpu>& layout) {
  return layout.has_bfloat16_pairs() && Access::state(cpu)->dots.bfloat16;
}

template <class Types>
void multiply_windows(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                      const FilterShape& shape, const void* filter,
                      const TapPacker<typename Types::Sum>* packer) {
  using Sum = typename Types::Sum;
  const FilterLayout<Types, Cpu> layout(shape);
  const auto* weights = static_cast<const Sum*>(filter);
  if constexpr (std::is_same_v<typename Types::Weight, BFloat16>) {
    [[maybe_unused]] const auto with = [&]<class Dot>(Dot, const auto& run) {
      multiply_bands<Dot>(cpu, problem, shape, Panels(shape, 2),
                          reinterpret_cast<const float*>(problem.input.data),
                          packer ? nullptr : weights + layout.size(), run, packer);
    };
#ifdef SPVOX_X86_VECTORS
    if (multiplies_pairs(cpu, layout))
      return with(BFloat16Pairs{}, [](const auto& band) { run_avx512(band); });
#elif defined(SPVOX_ARM_VECTORS) && defined(__linux__)
    if (multiplies_pairs(cpu, layout)) return with(Bfmmla{}, RunOn<Registers<16, 32>>{});
#endif
  }
  const auto input = widened<Sum>(cpu, problem.input, problem.input_rows);
  multiply_bands<MultiplyAdd<Sum>>(
      cpu, problem, shape, layout, input.get(), weights,
      [&](const auto& band) { run_vectorized(cpu.instruction_set(), band); }, packer);
}

template <class Types>
void multiply_windows(const Cpu& cpu, const ConvProblem<Types, Cpu>& problem,
                      const FilterShape& shape, const void* filter) {
  multiply_windows(cpu, problem, shape, filter, nullptr);
}

}  // namespace spvox::detail
