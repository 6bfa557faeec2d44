// Finds indice pairs on the CPU.
//
// Through any one tap, sorted outputs seek keys that only grow. So a block of consecutive outputs
// has all its inputs in one short stretch of the sorted keys, and each key there is compared with
// every lane at once: no search, and no branch that depends on whether an input exists.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "spvox/cpu/bands.hpp"
#include "spvox/cpu/simd.hpp"
#include "spvox/sparse/cell_set.hpp"
#include "spvox/sparse/window.hpp"

namespace spvox::detail {

/// Where the windows of a band's outputs start, an axis to an array. A `Key` is unsigned, so a
/// position in the padding wraps and compares as beyond the grid.
template <class Key, int Dim>
struct WindowStarts {
  Key positions[Dim][Band::max_slots];
  Key keys[Band::max_slots];

  WindowStarts(const Band& band, const std::int32_t* outputs, const Grid<Dim>& input,
               const Window<Dim>& window) {
    for (int slot = 0; slot < Band::max_slots; ++slot) {
      // The spare slots of a short band repeat its last.
      const std::int64_t row = band.output_row(lesser(slot, band.slots - 1));
      const std::int32_t* index = outputs + row * (1 + Dim);
      keys[slot] = static_cast<Key>(index[0]);
      for (int axis = 0; axis < Dim; ++axis) {
        const int position = index[1 + axis] * window.stride[axis] - window.padding[axis];
        positions[axis][slot] = static_cast<Key>(position);
        keys[slot] = input.append(keys[slot], axis, position);
      }
    }
  }
};

/// Writes the pairs of a band to `lists[taps][Band::max_slots]`, and their `sizes[taps]`. Inputs
/// are positions in key order.
template <class Key, int Dim>
struct MatchBand {
  static constexpr Key none = ~Key{0};
  /// The taps of a column seek neighbouring keys, so this many share a walk.
  static constexpr int together = 3;
  /// The outputs that share it.
  static constexpr int block = 16;
  using Sought = Key[together][Band::max_slots];

  Grid<Dim> grid;
  Window<Dim> window;
  std::span<const Key> keys;
  const WindowStarts<Key, Dim>& starts;
  int slots;
  Pair* lists;
  std::int32_t* sizes;

  template <class Registers>
  SPVOX_INLINE void run() const {
    // GCC 12 compares wider vectors lane by lane in code that is inlined into its target.
    constexpr int bytes = lesser(Registers::bytes, 32);
    const int height = window.column_taps();
    // Taps that lie far apart would make a shared walk cross all the keys between them.
    const int sharing = window.dilation[Dim - 1] <= block ? together : 1;
    for (int column = 0; column * height < window.taps(); ++column) {
      Extents<Dim> offset = window.column_offset(column);
      for (int axis = 0; axis < Dim; ++axis) offset[axis] += window.padding[axis];
      for (int first = 0; first < height; first += sharing) {
        const int taps = lesser(sharing, height - first);
        Sought sought;
        for (int i = 0; i < together; ++i) {
          offset[Dim - 1] = (first + lesser(i, taps - 1)) * window.dilation[Dim - 1];
          aim<bytes>(offset, sought[i]);
        }
        match<bytes>(sought, column * height + first, taps);
      }
    }
  }

 private:
  /// The key at `offset` in each window, or `none` in the padding.
  template <int Bytes>
  SPVOX_INLINE void aim(const Extents<Dim> offset, Key* sought) const {
    using Lanes = typename Vector<Key, Bytes>::Type;
    const Extents<Dim> shape = grid.shape;
    const int end = round_up(slots, block);
    Key shift = 0;
    for (int axis = 0; axis < Dim; ++axis) shift = grid.append(shift, axis, offset[axis]);
    for (int slot = 0; slot < end; slot += Vector<Key, Bytes>::lanes) {
      Lanes key;
      load_vector(key, starts.keys + slot);
      key += shift;
      for (int axis = 0; axis < Dim; ++axis) {
        Lanes position;
        load_vector(position, starts.positions[axis] + slot);
        position += static_cast<Key>(offset[axis]);
        key = position < static_cast<Key>(shape[axis]) ? key : Lanes{} + none;
      }
      store_vector(sought + slot, key);
    }
    std::fill(sought + slots, sought + end, none);
  }

  template <int Bytes>
  SPVOX_INLINE void match(const Sought& sought, int first_tap, int taps) const {
    constexpr int vectors = together * block / Vector<Key, Bytes>::lanes;
    const auto count = static_cast<int>(keys.size());
    int at = -1;
    for (int slot = 0; slot < slots; slot += block) {
      Key low = none;
      Key high = 0;
      for (const Key* row : sought) widen(low, high, row + slot, row + slot + block - 1);
      if (low == none) continue;
      if (at < 0) at = lower_bound(keys.data(), count, low);
      while (at > 0 && keys[at - 1] >= low) --at;
      while (at + block < count && keys[at + block] < low) at += block;
      if (at == count || keys[at] > high) continue;

      Key found[together * block];
      at = walk<Bytes>(sought, slot, at, high, found, std::make_integer_sequence<int, vectors>{});
      for (int i = 0; i < taps; ++i) keep_found(found + i * block, slot, first_tap + i);
    }
  }

  /// Widens a range to the keys in `[first, last]`, which rise apart from those that are `none`.
  static SPVOX_INLINE void widen(Key& low, Key& high, const Key* first, const Key* last) {
    while (first < last && *first == none) ++first;
    while (first < last && *last == none) --last;
    if (*first == none) return;
    low = lesser(low, *first);
    high = greater(high, *last);
  }

  /// Goes from `at` past the keys up to `high`, and leaves in `found` one more than the position of
  /// each that the block at `slot` seeks, or 0.
  template <int Bytes, int... V>
  SPVOX_INLINE int walk(const Sought& sought, int slot, int at, Key high, Key* found,
                        std::integer_sequence<int, V...> /*vectors*/) const {
    using Lanes = typename Vector<Key, Bytes>::Type;
    constexpr int lanes = Vector<Key, Bytes>::lanes;
    Lanes wanted[sizeof...(V)];
    Lanes hits[sizeof...(V)] = {};
    (load_vector(wanted[V], sought[V * lanes / block] + slot + V * lanes % block), ...);
    Lanes mark = Lanes{} + static_cast<Key>(at);
    const Key* key = keys.data() + at;
    for (const Key* end = keys.data() + keys.size(); key != end && *key <= high; ++key) {
      mark += 1;
      ((hits[V] |= wanted[V] == *key ? mark : Lanes{}), ...);
    }
    (store_vector(found + V * lanes, hits[V]), ...);
    return static_cast<int>(key - keys.data());
  }

  /// Whether an input is there is a coin toss, so each pair is written, and kept by counting.
  SPVOX_INLINE void keep_found(const Key* found, int slot, int tap) const {
    Pair* const list = lists + std::int64_t{tap} * Band::max_slots;
    std::size_t size = sizes[tap];
    for (int i = 0; i < block; ++i) {
      const auto mark = static_cast<std::int32_t>(found[i]);
      list[size] = {mark - 1, slot + i};
      size += mark != 0;
    }
    sizes[tap] = static_cast<std::int32_t>(size);
  }
};

template <class Key, int Dim>
void fill_band(const CellSet<Dim, Cpu>& input, const CellSet<Dim, Cpu>& output,
               const Window<Dim>& window, Band& band) {
  const int taps = window.taps();
  const Cpu& cpu = input.device();
  const WindowStarts<Key, Dim> starts(band, output.indices.data(), input.grid, window);
  const auto lists = allocate<Pair>(cpu, std::int64_t{taps} * Band::max_slots);
  std::int32_t* sizes = band.starts.get() + 1;
  const std::span keys(input.template keys_as<Key>(), input.rows.view().count());
  run_vectorized(cpu.instruction_set(), MatchBand<Key, Dim>{input.grid, window, keys, starts,
                                                            band.slots, lists.get(), sizes});
  inclusive_sum(cpu, sizes, taps);

  band.pairs = allocate<Pair>(cpu, sizes[taps - 1]);
  Pair* next = band.pairs.get();
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    next = std::copy_n(lists.get() + tap * Band::max_slots, band.of_tap(tap).size(), next);
  }
  if (const std::int32_t* order = input.order.get()) {
    for (Pair& pair : std::span(band.pairs.get(), next)) pair.input = order[pair.input];
  }
}

template <int Dim>
PairTable<Cpu> build_pairs(const CellSet<Dim, Cpu>& input, const CellSet<Dim, Cpu>& output,
                           const Window<Dim>& window) {
  PairTable<Cpu> table(window.taps(), output);
  input.grid.with_key_type([&]<class Key>(Key) {
    run_tasks(input.device(), std::ssize(table.bands),
              [&](std::int64_t i) { fill_band<Key>(input, output, window, table.bands[i]); });
  });
  return table;
}

}  // namespace spvox::detail
