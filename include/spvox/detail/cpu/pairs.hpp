// Builds the CPU's table of indice pairs, band by band.
//
// In a submanifold layer, a row that reads another through one tap is read by it through the
// opposite one. So only the taps up to the centre are sought, and the others are their mirror.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

#include "spvox/detail/cpu/match_band.hpp"

namespace spvox::detail {

/// Gives `band` the pairs of its first `taps`, with inputs as positions in key order.
template <class Key, int Dim>
void seek_pairs(const CellSet<Cpu>& input, const CellSet<Cpu>& output, const Window& window,
                int taps, Band& band) {
  const Cpu& cpu = input.device();
  const WindowStarts<Key, Dim> starts(band, {output.indices.data(), window.dimensions()},
                                      input.grid, window);
  const auto lists = allocate<Pair>(cpu, std::int64_t{taps} * Band::max_slots);
  std::int32_t* sizes = band.starts.get() + 1;
  const std::span keys(input.template keys_as<Key>(), input.rows.view().count());
  run_vectorized(cpu.instruction_set(), MatchBand<Key, Dim>{input.grid, window, taps, keys, starts,
                                                            band.slots, lists.get(), sizes});
  inclusive_sum(cpu, sizes, taps);

  band.pairs = allocate<Pair>(cpu, sizes[taps - 1]);
  Pair* next = band.pairs.get();
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    next = std::copy_n(lists.get() + tap * Band::max_slots, band.of_tap(tap).size(), next);
  }
}

/// The pairs of one tap in all bands. Their inputs rise from the first band to the last.
class TapPairs {
 public:
  TapPairs(const PairTable<Cpu>& table, int tap) : tap_(tap) {
    for (const Band& band : table.bands) {
      if (!band.of_tap(tap).empty()) bands_.push_back(&band);
    }
  }

  /// Calls `visit(band, pairs)` for those whose inputs are the outputs of `readers`.
  template <class Visit>
  void for_inputs_in(const Band& readers, const Visit& visit) const {
    const int end = readers.first + readers.slots;
    auto next = std::ranges::partition_point(
        bands_, [&](const Band* band) { return band->of_tap(tap_).back().input < readers.first; });
    for (; next != bands_.end() && (*next)->of_tap(tap_).front().input < end; ++next) {
      const auto pairs = (*next)->of_tap(tap_);
      visit(**next, std::span(std::ranges::lower_bound(pairs, readers.first, {}, &Pair::input),
                              std::ranges::lower_bound(pairs, end, {}, &Pair::input)));
    }
  }

 private:
  int tap_;
  std::vector<const Band*> bands_;
};

/// Fills `band` with the pairs of `half`, and then with those of `opposite` turned round.
inline void mirror_band(const Cpu& cpu, const Band& half, int sought,
                        std::span<const TapPairs> opposite, Band& band) {
  std::int32_t* starts = std::copy_n(half.starts.get(), sought + 1, band.starts.get()) - 1;
  for (const TapPairs& tap : opposite) {
    starts[1] = starts[0];
    ++starts;
    tap.for_inputs_in(band, [&](const Band& /*source*/, std::span<const Pair> pairs) {
      *starts += static_cast<int>(pairs.size());
    });
  }
  band.pairs = allocate<Pair>(cpu, *starts);
  Pair* next = std::copy_n(half.pairs.get(), half.starts.get()[sought], band.pairs.get());
  for (const TapPairs& tap : opposite) {
    tap.for_inputs_in(band, [&](const Band& source, std::span<const Pair> pairs) {
      next = std::ranges::transform(pairs, next, [from = source.first, to = band.first](Pair pair) {
               return Pair{from + pair.slot, pair.input - to};
             }).out;
    });
  }
}

template <std::same_as<Cpu> Host>
PairTable<Host> build_pairs(const CellSet<Host>& input, const CellSet<Host>& output,
                            const Window& window) {
  const Cpu& cpu = input.device();
  const int taps = window.taps();
  const bool mirrors = window.kind == ConvKind::submanifold && window.centred();
  const int sought = mirrors ? (taps + window.kernel[window.dimensions() - 1]) / 2 : taps;
  const auto to_rows = [&](Band& band) {
    if (const std::int32_t* order = input.order.get()) {
      for (Pair& pair : std::span(band.pairs.get(), band.starts.get()[taps]))
        pair.input = order[pair.input];
    }
  };

  PairTable<Cpu> found(sought, output);
  input.grid.with_key_type([&]<class Key>(Key) {
    run_tasks(cpu, std::ssize(found.bands), [&](std::int64_t i) {
      with_fixed_axes(window.dimensions(), [&]<int N>() {
        seek_pairs<Key, N>(input, output, window, sought, found.bands[i]);
      });
      if (sought == taps) to_rows(found.bands[i]);
    });
  });
  if (sought == taps) return found;

  std::vector<TapPairs> opposite;
  for (int tap = sought; tap < taps; ++tap) opposite.emplace_back(found, taps - 1 - tap);
  PairTable<Cpu> table(taps, output);
  run_tasks(cpu, std::ssize(table.bands), [&](std::int64_t i) {
    mirror_band(cpu, found.bands[i], sought, opposite, table.bands[i]);
    to_rows(table.bands[i]);
  });
  return table;
}

template <std::same_as<Cpu> Host>
PairTable<Host> table_from_list(const CellSet<Host>& output, const Window& window,
                                const std::int32_t* neighbors) {
  const Cpu& cpu = output.device();
  const int taps = window.taps();
  PairTable<Cpu> table(taps, output);
  run_tasks(cpu, std::ssize(table.bands), [&](std::int64_t i) {
    Band& band = table.bands[i];
    std::vector<Pair> found;
    for (int tap = 0; tap < taps; ++tap) {
      for (int slot = 0; slot < band.slots; ++slot) {
        const int input = neighbors[std::int64_t{band.output_row(slot)} * taps + tap];
        if (input >= 0) found.push_back({input, slot});
      }
      band.starts.get()[tap + 1] = static_cast<int>(found.size());
    }
    band.pairs = allocate<Pair>(cpu, std::ssize(found));
    std::ranges::copy(found, band.pairs.get());
  });
  return table;
}

}  // namespace spvox::detail
