// The tile for AArch64's matrix instructions, whose vector of sums is a block of 2 rows by 2
// outputs.
#pragma once

#include <cstdint>
#include <utility>

#include "spvox/detail/cpu/tap_product.hpp"

namespace spvox::detail {

/// Writes panels of an even depth as `[depth / 2, panel_width, 2]`, which is how a block reads
/// them.
template <class Word>
void interleave_lines(const Word* panels, std::int64_t lines, Word* blocks) {
  for (std::int64_t first = 0; first < lines * panel_width; first += 2 * panel_width) {
    Word both[2 * panel_width];  // the target may be the source
    for (int i = 0; i < 2 * panel_width; ++i) both[i] = panels[first + i % 2 * panel_width + i / 2];
    for (int i = 0; i < 2 * panel_width; ++i) blocks[first + i] = both[i];
  }
}

/// Keeps the sums of six rows and one panel in 24 registers.
template <class Dot>
class BlockTile {
  using T = typename Dot::Sum;
  using Lanes = typename Dot::Lanes;
  using Halves = typename Vector<std::uint64_t, sizeof(Lanes)>::Type;
  static constexpr int across = panel_width / 2;

 public:
  static constexpr int height = 6;
  static constexpr int cells = height / 2 * across;
  static constexpr int parts = 1;
  static constexpr bool wide = false;

  template <int... Row, int... Cell>
  static SPVOX_INLINE void step(const TapProduct<T>& product, TilePairs pairs,
                                std::integer_sequence<int, Row...>,
                                std::integer_sequence<int, Cell...>) {
    const T* const inputs[] = {product.input_of(pairs.own[Row])...};
    Lanes sums[cells];
    (load<Cell>(sums, product, pairs.own), ...);
    for (std::int64_t k = 0; k < product.depth; k += 2) {
      const Lanes words[] = {join(inputs, k), join(inputs + 2, k), join(inputs + 4, k)};
      const T* const weights = product.weights + k * panel_width;
      // Column by column, so that one vector of weights is live at a time.
      (add<Cell % 3, Cell / 3>(sums, words, weights), ...);
    }
    T* const rows[] = {product.sums_of(pairs.own[Row])...};
    (store<Cell>(sums, rows), ...);
  }

 private:
  template <int Down, int Col>
  static SPVOX_INLINE void add(Lanes* sums, const Lanes* words, const T* weights) {
    Lanes factors;
    load_vector(factors, weights + 4 * Col);
    Dot::add(sums[Down * across + Col], words[Down], factors);
  }

  /// Two words of each of two rows.
  static SPVOX_INLINE Lanes join(const T* const* rows, std::int64_t at) {
    std::uint64_t upper = 0;
    std::uint64_t lower = 0;
    load_vector(upper, rows[0] + at);
    load_vector(lower, rows[1] + at);
    return reinterpret_cast<Lanes>(Halves{upper, lower});
  }

  // In memory, two neighbouring cells are four sums of each of their two rows.
  static constexpr int row_of(int cell) { return cell / across * 2 + cell % 2; }
  static constexpr int channel_of(int cell) { return cell % across / 2 * 4; }

  template <int Cell>
  static SPVOX_INLINE void load(Lanes* sums, const TapProduct<T>& product, const Pair* pairs) {
    load_vector(sums[Cell], product.sums_of(pairs[row_of(Cell)]) + channel_of(Cell));
    if constexpr (Cell % 2 == 1) Dot::exchange(sums[Cell - 1], sums[Cell]);
  }

  template <int Cell>
  static SPVOX_INLINE void store(Lanes* sums, T* const* rows) {
    if constexpr (Cell % 2 == 0) Dot::exchange(sums[Cell], sums[Cell + 1]);
    store_vector(rows[row_of(Cell)] + channel_of(Cell), sums[Cell]);
  }
};

}  // namespace spvox::detail
