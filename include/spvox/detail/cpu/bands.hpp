// How the CPU keeps indice pairs: in bands of outputs, and within a band by tap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cpu/algorithms.hpp"

namespace spvox::detail {

struct Pair {
  std::int32_t input;  // a row of the input
  std::int32_t slot;   // the output's place in its band
};

/// The pairs of some outputs that are neighbours in key order, and so read nearby inputs.
struct Band {
  /// Enough to fill the register tiles of most taps, while the sums stay in the second-level cache.
  static constexpr int max_slots = 512;

  int first;  // in key order
  int slots;
  const std::int32_t* order;      // the output's, or null
  Buffer<std::int32_t> starts{};  // [taps + 1], into `pairs`
  Buffer<Pair> pairs{};

  static int count_for(int rows) { return ceil_div(rows, max_slots); }

  /// Band `i` of `rows` outputs, with no pairs yet.
  static Band number(std::int64_t i, int rows, const std::int32_t* order) {
    const int first = static_cast<int>(i) * max_slots;
    return {first, lesser(max_slots, rows - first), order};
  }

  [[nodiscard]] int output_row(int slot) const {
    return order ? order[first + slot] : first + slot;
  }

  [[nodiscard]] std::span<const Pair> of_tap(int tap) const {
    return {end_of(tap), end_of(tap + 1)};
  }

  /// Of the pairs of the first `taps`.
  [[nodiscard]] const Pair* end_of(int taps) const { return pairs.get() + starts.get()[taps]; }
};

template <>
struct PairTable<Cpu> {
  int taps;
  Buffer<std::int32_t> order;  // keeps that of the bands alive
  std::vector<Band> bands{};

  /// The bands of `output`, with zeros for their starts.
  PairTable(int tap_count, const CellSet<Cpu>& output) : taps(tap_count), order(output.order) {
    const int rows = output.rows.view().count();
    for (int i = 0; i < Band::count_for(rows); ++i) {
      bands.push_back(Band::number(i, rows, order.get()));
      bands.back().starts = allocate_zeros<std::int32_t>(output.device(), taps + 1);
    }
  }
};

/// Calls `task` with band `i`. With no table, each of `rows` is paired with itself.
template <class Task>
void with_band(const PairTable<Cpu>* table, Rows rows, std::int64_t i, const Task& task) {
  if (table) return task(table->bands[i]);
  Band band = Band::number(i, rows.count(), nullptr);
  std::int32_t starts[] = {0, band.slots};
  Pair pairs[Band::max_slots];
  for (int slot = 0; slot < band.slots; ++slot) pairs[slot] = {band.first + slot, slot};
  band.starts = {Buffer<void>(), starts};
  band.pairs = {Buffer<void>(), pairs};
  task(band);
}

/// Hands the bands to the threads.
template <class Task>
void for_each_band(const Cpu& cpu, const PairTable<Cpu>* table, Rows rows, const Task& task) {
  run_tasks(cpu, Band::count_for(rows.count()),
            [&](std::int64_t i) { with_band(table, rows, i, task); });
}

template <class Index>
void write_neighbors(const Cpu& cpu, const PairTable<Cpu>* table, Rows rows, Index* target) {
  const int taps = table ? table->taps : 1;
  for_each_band(cpu, table, rows, [&](const Band& band) {
    for (int tap = 0; tap < taps; ++tap) {
      for (const Pair pair : band.of_tap(tap)) {
        target[std::int64_t{band.output_row(pair.slot)} * taps + tap] = pair.input;
      }
    }
  });
}

inline Buffer<const std::int32_t> shared_neighbors(const Cpu& cpu, const PairTable<Cpu>& table,
                                                   Rows rows) {
  const std::int64_t entries = std::int64_t{rows.capacity} * table.taps;
  const auto neighbors = allocate<std::int32_t>(cpu, entries);
  std::fill_n(neighbors.get(), entries, -1);
  write_neighbors(cpu, &table, rows, neighbors.get());
  return neighbors;
}

}  // namespace spvox::detail
