// The innermost loop of the CPU convolution.
#pragma once

#include <cstdint>
#include <utility>

#include "spvox/detail/cpu/dots.hpp"
#include "spvox/detail/cpu/tap_product.hpp"

namespace spvox::detail {

/// Keeps `Height` rows of `Width` vectors of sums in registers while it walks the input channels.
/// Input rows are read where they lie. Fold expressions unroll it at any optimisation level.
template <class Dot, int Bytes, int Height, int Width>
class RegisterTile {
  using T = typename Dot::Sum;
  using Lanes = typename Vector<T, Bytes>::Type;
  static constexpr int lanes = Vector<T, Bytes>::lanes;

 public:
  static constexpr int cells = Height * Width;
  static constexpr int parts = Dot::parts;
  /// Of at least three quarters of the widest. A second loop would slow the others on short rows.
  static constexpr bool wide = Height < 8 || Width > 2;

  template <int... Row, int... Cell>
  static SPVOX_INLINE void step(const TapProduct<T>& product, TilePairs pairs,
                                std::integer_sequence<int, Row...>,
                                std::integer_sequence<int, Cell...> all) {
    constexpr auto columns = std::make_integer_sequence<int, Width>{};
    const std::int64_t depth = product.depth;
    Lanes sums[cells];
    (load_vector(sums[Cell], product.sums_of(pairs.own[Cell / Width]) + Cell % Width * lanes), ...);
    if constexpr (Dot::shifted) correct(sums, product.corrections, columns, all);
    const T* const inputs[] = {product.input_of(pairs.own[Row])...};
    std::int64_t k = 0;
    if (wide && depth >= product.deep) {
      // A wide filter outgrows the second-level cache, so each tile asks for an eighth of the
      // weights that come next.
      constexpr int share = Width * lanes * sizeof(T) / 8;  // in bytes, for each input channel
      const std::uintptr_t next_weights = reinterpret_cast<std::uintptr_t>(product.weights) +
                                          (8 + pairs.number % 8) * share * depth;
      for (constexpr int line = cache_line / sizeof(T); k + line <= depth; k += line) {
        (prefetch<Cache::first>(product.input_of(pairs.next[Row]) + k * parts), ...);
        for (int byte = 0; byte < share * line; byte += cache_line)
          prefetch<Cache::second>(next_weights + k * share + byte);
        for (int i = 0; i < line; ++i) add(sums, inputs, product, k + i, columns, all);
      }
    }
    for (; k < depth; ++k) add(sums, inputs, product, k, columns, all);
    T* const outputs[] = {product.sums_of(pairs.own[Row])...};
    (store_vector(outputs[Cell / Width] + Cell % Width * lanes, sums[Cell]), ...);
  }

 private:
  template <int... Col, int... Cell>
  static SPVOX_INLINE void correct(Lanes* sums, const T* corrections,
                                   std::integer_sequence<int, Col...>,
                                   std::integer_sequence<int, Cell...>) {
    Lanes terms[Width];
    (load_vector(terms[Col], corrections + Col * lanes), ...);
    ((sums[Cell] += terms[Cell % Width]), ...);
  }

  /// The products of word `k`, from that part on.
  template <int Part = 0, int... Col, int... Cell>
  static SPVOX_INLINE void add(Lanes* sums, const T* const* inputs, const TapProduct<T>& product,
                               std::int64_t k, std::integer_sequence<int, Col...> columns,
                               std::integer_sequence<int, Cell...> all) {
    const T* const weights = product.weights + k * panel_width;
    Lanes factors[Width];
    (load_vector(factors[Col], weights + product.weight_offset(Col * lanes)), ...);
    (Dot::template unpack<Part>(factors[Col]), ...);
    (Dot::add(sums[Cell], inputs[Cell / Width] + k * parts + Part, factors[Cell % Width]), ...);
    if constexpr (Part + 1 < parts) add<Part + 1>(sums, inputs, product, k, columns, all);
  }
};

/// Calls `cover.columns<Bytes, Height, Width>(channel)` for tiles of `Width` vectors that cover
/// `width` channels. They are the largest that the registers hold, beside one row of weights and a
/// broadcast input; narrow ones are taller, to keep enough independent sums in flight.
template <class Registers, class T, class Cover>
SPVOX_INLINE void cover_width(int width, const Cover& cover) {
  constexpr int lanes = Vector<T, Registers::bytes>::lanes;
  constexpr int widest = Registers::count / 8;
  int channel = 0;
  if constexpr (lanes == panel_width) {
    // 96 channels go faster as two tiles of three vectors than as one of four and one of two.
    for (; (width - channel) % (widest * lanes) != 0 && width - channel >= 3 * lanes;
         channel += 3 * lanes) {
      cover.template columns<Registers::bytes, 8, 3>(channel);
    }
  }
  for (; channel + widest * lanes <= width; channel += widest * lanes) {
    cover.template columns<Registers::bytes, 6, widest>(channel);
  }
  if constexpr (widest * lanes > panel_width) {
    if (width - channel == 2 * lanes) cover.template columns<Registers::bytes, 8, 2>(channel);
  }
  if constexpr (lanes == panel_width) {
    if (width - channel == lanes) cover.template columns<Registers::bytes, 8, 1>(channel);
  }
}

template <class Dot>
struct MultiplyTap {
  const TapProduct<typename Dot::Sum>& product;

  template <int Bytes, int Height, int Width>
  SPVOX_INLINE void columns(int channel) const {
    multiply_tap<RegisterTile<Dot, Bytes, Height, Width>>(
        product, channel, std::make_integer_sequence<int, Height>{});
  }
};

}  // namespace spvox::detail
