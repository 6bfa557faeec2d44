// Finds indice pairs on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "spvox/core/sites.hpp"
#include "spvox/core/window.hpp"
#include "spvox/cpu/bands.hpp"

namespace spvox::detail {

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
               const Window<Dim>& window, Band& band) {
  const int taps = window.taps();
  const Cpu& cpu = input.device();
  std::int32_t outputs[Band::max_slots][1 + Dim];
  for (int slot = 0; slot < band.slots; ++slot) {
    std::copy_n(&output.indices(band.output_row(slot), 0), 1 + Dim, outputs[slot]);
  }

  const auto lists = allocate<Pair>(cpu, std::int64_t{taps} * Band::max_slots);
  const auto list_of = [&](int tap) { return lists.get() + std::int64_t{tap} * Band::max_slots; };
  std::int32_t* sizes = band.starts.get() + 1;
  for (int tap = 0; tap < taps; tap += window.column_taps()) {
    match_column<Key>(input, window, tap / window.column_taps(), outputs[0], band.slots,
                      list_of(tap), sizes + tap);
  }
  inclusive_sum(cpu, sizes, taps);

  band.pairs = allocate<Pair>(cpu, sizes[taps - 1]);
  const std::int32_t* order = input.order.get();
  Pair* next = band.pairs.get();
  for (int tap = 0; tap < taps; ++tap) {
    for (const Pair pair : std::span(list_of(tap), band.of_tap(tap).size())) {
      *next++ = {order ? order[pair.input] : pair.input, pair.slot};
    }
  }
}

template <int Dim>
PairTable<Cpu> build_pairs(const Sites<Dim, Cpu>& input, const Sites<Dim, Cpu>& output,
                           const Window<Dim>& window) {
  PairTable<Cpu> table(window.taps(), output);
  input.grid.with_key_type([&]<class Key>(Key) {
    run_tasks(input.device(), std::ssize(table.bands),
              [&](std::int64_t i) { fill_band<Key>(input, output, window, table.bands[i]); });
  });
  return table;
}

}  // namespace spvox::detail
