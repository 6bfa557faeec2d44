// Exchanges the inputs and the outputs of indice pairs on the CPU.
#pragma once

#include <concepts>
#include <cstdint>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cpu/bands.hpp"

namespace spvox::detail {

/// Within a tap, inputs rise in key order with their outputs. So a tap's pairs arrive band after
/// band and already sorted: one pass counts them, and a second moves them.
template <std::same_as<Cpu> Host>
PairTable<Host> reverse_pairs(const PairTable<Host>& table, const CellSet<Host>& input,
                              const CellSet<Host>& /*output*/) {
  const Cpu& cpu = input.device();
  const int rows = input.rows.view().count();
  const auto positions = allocate<std::int32_t>(cpu, input.order ? rows : 0);
  for (int i = 0; positions && i < rows; ++i) positions.get()[input.order.get()[i]] = i;

  PairTable<Cpu> reversed(table.taps, input);
  // Calls `visit(band, n, pair)` for each reversed pair of a tap, the `n`th in its band, and leaves
  // the number in each band to `close(band, count)`.
  const auto walk = [&](int tap, const auto& visit, const auto& close) {
    Band* current = nullptr;
    int count = 0;
    for (const Band& band : table.bands) {
      for (const Pair pair : band.of_tap(tap)) {
        const int position = positions ? positions.get()[pair.input] : pair.input;
        if (!current || position >= current->first + current->slots) {
          if (current) close(*current, count);
          current = &reversed.bands[position / Band::max_slots];
          count = 0;
        }
        visit(*current, count++, Pair{band.output_row(pair.slot), position - current->first});
      }
    }
    if (current) close(*current, count);
  };
  const auto ignore = [](const auto&...) {};

  run_tasks(cpu, table.taps, [&](std::int64_t tap) {
    walk(tap, ignore, [&](Band& band, int count) { band.starts.get()[tap + 1] = count; });
  });
  for (Band& band : reversed.bands) {
    inclusive_sum(cpu, band.starts.get(), table.taps + 1);
    band.pairs = allocate<Pair>(cpu, band.starts.get()[table.taps]);
  }
  run_tasks(cpu, table.taps, [&](std::int64_t tap) {
    const auto place = [&](Band& band, int n, Pair pair) {
      band.pairs.get()[band.starts.get()[tap] + n] = pair;
    };
    walk(tap, place, ignore);
  });
  return reversed;
}

}  // namespace spvox::detail
