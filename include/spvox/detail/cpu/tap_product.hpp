// The product of one tap over a band, and the walk that takes its pairs through a tile.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "spvox/detail/cpu/bands.hpp"
#include "spvox/detail/cpu/simd.hpp"
#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

/// Packed weights come in panels of this many output channels. It is the widest vector, so one
/// packing serves every instruction set.
inline constexpr int panel_width = 16;

/// `sums[pair.slot] += input[pair.input] * weights` for the pairs of one tap.
template <class T>
struct TapProduct {
  /// From this many words on, a wide tile takes long enough to fetch the next one's rows as it
  /// goes.
  static constexpr int deep = 64;

  Matrix<const T> input;
  Matrix<T> sums;
  std::int64_t depth;    // in words
  const Pair* band_end;  // of the pairs of all taps
  /// Other rows are fetched this many pairs ahead, which hides a miss of every cache.
  std::int64_t lead = std::clamp<std::int64_t>((1 << 15) / (depth * sums.pitch), 8, 64);

  std::span<const Pair> pairs{};
  const T* weights = nullptr;      // [width / panel_width, depth, panel_width]
  const T* corrections = nullptr;  // [width], if the inputs are shifted

  [[nodiscard]] SPVOX_INLINE const T* input_of(Pair pair) const { return row(input, pair.input); }
  [[nodiscard]] SPVOX_INLINE T* sums_of(Pair pair) const { return row(sums, pair.slot); }

  [[nodiscard]] SPVOX_INLINE std::int64_t weight_offset(int channel) const {
    return channel / panel_width * depth * panel_width + channel % panel_width;
  }

 private:
  template <class U>
  static SPVOX_INLINE U* row(Matrix<U> rows, unsigned number) {
    return rows.data + std::uint64_t{number} * static_cast<unsigned>(rows.pitch);
  }
};

/// The pairs of one tile, those of the next, and how many tiles of the tap came before.
struct TilePairs {
  const Pair* own;
  const Pair* next;
  std::size_t number;
};

/// Calls `Tile::step` for all of a tap's pairs, on the output channels from `channel` on.
template <class Tile, class T, int... Row>
SPVOX_INLINE void multiply_tap(TapProduct<T> product, int channel,
                               std::integer_sequence<int, Row...> rows) {
  constexpr std::ptrdiff_t height = sizeof...(Row);
  product.weights += product.weight_offset(channel);
  product.sums.data += channel;
  if (product.corrections) product.corrections += channel;
  const Pair* const pairs = product.pairs.data();
  const std::ptrdiff_t count = std::ssize(product.pairs);
  // The last pair is repeated to fill its tile. All of a tile's loads precede its stores, so the
  // copies compute and store the same value.
  const std::ptrdiff_t whole = count - count % height;
  const Pair last[] = {pairs[lesser(whole + Row, count - 1)]...};
  // Looking ahead runs on into the next tap's pairs.
  const std::ptrdiff_t farthest = product.band_end - pairs - height;
  const bool leads = channel == 0 && !(Tile::wide && product.depth >= product.deep);
  const auto lead_words = lesser<std::int64_t>(product.depth * Tile::parts, product.deep);
  for (std::ptrdiff_t first = 0; first < count; first += height) {
    prefetch<Cache::first>(reinterpret_cast<std::uintptr_t>(pairs + first) + 16 * cache_line);
    if (leads && first + product.lead <= farthest) {
      const Pair* const ahead = pairs + first + product.lead;
      std::int64_t word = 0;
      do {
        (prefetch<Cache::first>(product.input_of(ahead[Row]) + word), ...);
      } while ((word += cache_line / sizeof(T)) < lead_words);
    }
    const TilePairs tile{first == whole ? last : pairs + first,
                         first + height <= farthest ? pairs + first + height : last,
                         static_cast<std::size_t>(first / height)};
    Tile::step(product, tile, rows, std::make_integer_sequence<int, Tile::cells>{});
  }
}

}  // namespace spvox::detail
