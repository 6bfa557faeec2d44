// Finds the pairs of one band.
//
// Through any one tap, sorted outputs seek keys that only grow. So a block of consecutive outputs
// has all its inputs in one short stretch of the sorted keys, and each key there is compared with
// every lane at once: no search, and no branch that depends on whether an input exists.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cells/fixed_axes.hpp"
#include "spvox/detail/cpu/bands.hpp"
#include "spvox/detail/cpu/simd.hpp"

namespace spvox::detail {

/// Where the windows of a band's outputs start, an axis to an array. A `Key` is unsigned, so a
/// position in the padding wraps and compares as beyond the grid.
template <class Key, int Dim>
struct WindowStarts {
  Key positions[Dim][Band::max_slots];
  Key keys[Band::max_slots];

  WindowStarts(const Band& band, const FixedIndices<Dim> outputs, const FixedGrid<Dim> input,
               const FixedWindow<Dim> window) {
    for (int slot = 0; slot < Band::max_slots; ++slot) {
      // The spare slots of a short band repeat its last.
      const FixedIndex<Dim> index = outputs[band.output_row(lesser(slot, band.slots - 1))];
      keys[slot] = static_cast<Key>(index.sample);
      for (int axis = 0; axis < Dim; ++axis) {
        const int position = index.position[axis] * window.stride[axis] - window.padding[axis];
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

  FixedGrid<Dim> grid;
  FixedWindow<Dim> window;
  int sought_taps;  // the first so many, in whole columns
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
    for (int column = 0; column * height < sought_taps; ++column) {
      Extents<Dim> offset = window.column_offset(column);
      for (int axis = 0; axis < Dim; ++axis) offset[axis] += window.padding[axis];
      for (int first = 0; first < height; first += sharing) {
        const int taps = lesser(sharing, height - first);
        Sought sought;
        for (int i = 0; i < together; ++i) {
          offset[Dim - 1] = (first + lesser(i, taps - 1)) * window.dilation[Dim - 1];
          aim<bytes>(offset, sought[i]);
        }
        match<Registers::bytes>(sought, column * height + first, taps);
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

#ifdef SPVOX_X86_VECTORS
      if constexpr (Bytes == 64 && sizeof(Key) == 4) {
        at = match_in_masks(sought, slot, at, high, first_tap, taps);
        continue;
      }
#endif
      constexpr int bytes = lesser(Bytes, 32);
      constexpr int vectors = together * block / Vector<Key, bytes>::lanes;
      Key found[together * block];
      at = walk<bytes>(sought, slot, at, high, found, std::make_integer_sequence<int, vectors>{});
      for (int i = 0; i < taps; ++i) keep_found(found + i * block, slot, first_tap + i);
    }
  }

#ifdef SPVOX_X86_VECTORS
  /// `walk` and `keep_found` for AVX-512, where a block is one vector, and one instruction closes
  /// its gaps.
  [[nodiscard]] SPVOX_AVX512 int match_in_masks(const Sought& sought, int slot, int at, Key high,
                                                int first_tap, int taps) const {
    using Lanes = typename Vector<std::int32_t, 16 * sizeof(Key)>::Type;
    Lanes wanted[together];
    Lanes hits[together];
    for (int i = 0; i < together; ++i) {
      load_vector(wanted[i], sought[i] + slot);
      hits[i] = Lanes{} - 1;
    }
    Lanes position = Lanes{} + at;
    const Key* key = keys.data() + at;
    for (const Key* end = keys.data() + keys.size(); key != end && *key <= high;
         ++key, position += 1) {
      for (int i = 0; i < together; ++i)
        hits[i] = wanted[i] == static_cast<std::int32_t>(*key) ? position : hits[i];
    }
    const Lanes numbers = Lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + slot;
    for (int i = 0; i < together && i < taps; ++i) {
      constexpr int not_less = 5;
      const auto mask = __builtin_ia32_cmpd512_mask(hits[i], Lanes{}, not_less, 0xffff);
      const Lanes inputs = __builtin_ia32_compresssi512_mask(hits[i], hits[i], mask);
      const Lanes outputs = __builtin_ia32_compresssi512_mask(numbers, numbers, mask);
      // The list has room for the whole block, since it has at most a pair for each earlier slot.
      Pair* const next =
          lists + std::int64_t{first_tap + i} * Band::max_slots + sizes[first_tap + i];
      std::int32_t words[2 * block];
      for (int lane = 0; lane < block; ++lane) {
        words[2 * lane] = inputs[lane];
        words[2 * lane + 1] = outputs[lane];
      }
      std::memcpy(next, words, sizeof words);
      sizes[first_tap + i] += std::popcount(mask);
    }
    return static_cast<int>(key - keys.data());
  }
#endif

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

}  // namespace spvox::detail
