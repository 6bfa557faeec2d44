// Indice pairs on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "spvox/core/sites.hpp"
#include "spvox/core/window.hpp"
#include "spvox/cpu/algorithms.hpp"

namespace spvox::detail {

struct Pair {
  std::int32_t input;  // a row of the input
  std::int32_t slot;   // the output's place in its band
};

/// The pairs of some outputs that are neighbours in key order, and so read nearby inputs.
struct Band {
  /// Enough to fill the register tiles of most taps, while the sums stay in the second-level cache.
  static constexpr int max_slots = 384;

  int first = 0;  // in key order
  int slots = 0;
  Buffer<std::int32_t> starts;  // [taps + 1], into `pairs`
  Buffer<Pair> pairs;

  [[nodiscard]] std::span<const Pair> of_tap(int tap) const {
    return {pairs.get() + starts.get()[tap], pairs.get() + starts.get()[tap + 1]};
  }
};

template <>
struct PairTable<Cpu> {
  int taps;
  Buffer<std::int32_t> order;  // the output's
  std::vector<Band> bands;

  [[nodiscard]] int output_row(const Band& band, int slot) const {
    return order ? order.get()[band.first + slot] : band.first + slot;
  }
};

/// The first position from `at` on that holds `key` or more, or else `last`.
template <class Key>
int seek(const Key* keys, int at, int last, Key key) {
  // Counting the smaller ones among the next few has no branch to mispredict for a short move.
  while (at + 4 <= last) {
    const int smaller =
        (keys[at] < key) + (keys[at + 1] < key) + (keys[at + 2] < key) + (keys[at + 3] < key);
    at += smaller;
    if (smaller < 4) return at;
  }
  while (at < last && keys[at] < key) ++at;
  return at;
}

/// Writes the pairs of one column to `lists[column_taps][Band::max_slots]`, and their `sizes`.
///
/// The keys sought only grow, so after one binary search a cursor that moves forward finds them.
/// Whether an input is there is a coin toss, so each list is written always and kept by counting.
template <class Key, int Dim>
void match_column(const Sites<Dim, Cpu>& input, const Window<Dim> window, int column_index,
                  const std::int32_t* outputs, int slots, Pair* lists, std::int32_t* sizes) {
  const Grid<Dim> grid = input.grid;
  const Extents<Dim> offset = window.column_offset(column_index);
  const Key* keys = input.template keys_as<Key>();
  const int last = input.rows.view().count() - 1;
  if (last < 0) return;

  struct Occupied {
    Column<Key, Dim> column;
    Pair next;  // its first input that no tap has taken
  };
  Occupied occupied[Band::max_slots];
  int count = 0;
  for (int slot = 0, at = -1; slot < slots; ++slot) {
    const Column<Key, Dim> column(grid, window, offset, outputs + std::int64_t{slot} * (1 + Dim));
    if (!column.in_grid()) continue;
    at = at < 0 ? lower_bound(keys, last, column.key(0)) : seek(keys, at, last, column.key(0));
    occupied[count] = {column, {at, slot}};
    count += keys[at] <= column.key(window.column_taps() - 1);
  }

  for (int tap = 0; tap < window.column_taps(); ++tap, lists += Band::max_slots) {
    int size = 0;
    for (auto& [column, next] : std::span(occupied, count)) {
      const Key key = column.key(tap);
      int at = next.input;
      while (keys[at] < key && at < last) ++at;  // moves only under dilation
      const bool found = (keys[at] == key) & column.in_grid(tap);
      lists[size] = {at, next.slot};
      size += found;
      next.input = lesser(at + found, last);
    }
    sizes[tap] = size;
  }
}

template <class Key, int Dim>
void fill_band(const Sites<Dim, Cpu>& input, const Sites<Dim, Cpu>& output,
               const Window<Dim>& window, const PairTable<Cpu>& table, Band& band) {
  const Cpu& cpu = input.device();
  std::int32_t outputs[Band::max_slots][1 + Dim];
  for (int slot = 0; slot < band.slots; ++slot) {
    std::copy_n(&output.indices(table.output_row(band, slot), 0), 1 + Dim, outputs[slot]);
  }

  const auto lists = allocate<Pair>(cpu, std::int64_t{table.taps} * Band::max_slots);
  const auto list_of = [&](int tap) { return lists.get() + std::int64_t{tap} * Band::max_slots; };
  band.starts = allocate_zeros<std::int32_t>(cpu, table.taps + 1);
  std::int32_t* sizes = band.starts.get() + 1;
  for (int tap = 0; tap < table.taps; tap += window.column_taps()) {
    match_column<Key>(input, window, tap / window.column_taps(), outputs[0], band.slots,
                      list_of(tap), sizes + tap);
  }
  inclusive_sum(cpu, sizes, table.taps);

  band.pairs = allocate<Pair>(cpu, sizes[table.taps - 1]);
  const std::int32_t* order = input.order.get();
  Pair* next = band.pairs.get();
  for (int tap = 0; tap < table.taps; ++tap) {
    for (const Pair pair : std::span(list_of(tap), band.of_tap(tap).size())) {
      *next++ = {order ? order[pair.input] : pair.input, pair.slot};
    }
  }
}

template <int Dim>
PairTable<Cpu> build_pairs(const Sites<Dim, Cpu>& input, const Sites<Dim, Cpu>& output,
                           const Window<Dim>& window) {
  const int rows = output.rows.view().count();
  PairTable<Cpu> table{
      window.taps(), output.order,
      std::vector<Band>(static_cast<std::size_t>(ceil_div(rows, Band::max_slots)))};
  input.grid.with_key_type([&]<class Key>(Key) {
    run_tasks(input.device(), std::ssize(table.bands), [&](std::int64_t i) {
      Band& band = table.bands[i];
      band.first = static_cast<int>(i) * Band::max_slots;
      band.slots = lesser(Band::max_slots, rows - band.first);
      fill_band<Key>(input, output, window, table, band);
    });
  });
  return table;
}

/// Writes the input of each output and tap to `target[rows.capacity][taps]`, which holds -1.
inline void write_neighbors(const Cpu& cpu, const PairTable<Cpu>& table, Rows /*rows*/,
                            std::int32_t* target) {
  run_tasks(cpu, std::ssize(table.bands), [&](std::int64_t i) {
    const Band& band = table.bands[i];
    for (int tap = 0; tap < table.taps; ++tap) {
      for (const Pair pair : band.of_tap(tap)) {
        target[std::int64_t{table.output_row(band, pair.slot)} * table.taps + tap] = pair.input;
      }
    }
  });
}

}  // namespace spvox::detail
