// The innermost loop of the CPU convolution.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "spvox/detail/cpu/bands.hpp"
#include "spvox/detail/cpu/dots.hpp"
#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

/// Packed weights come in panels of this many output channels. It is the widest vector, so one
/// packing serves every instruction set.
inline constexpr int panel_width = 16;

/// `sums[i] += inputs[i] * weights` for the pairs of one tap. The addresses are worked out
/// beforehand, since a tile has no registers to spare for that.
template <class T>
struct TapProduct {
  static constexpr int tallest_tile = 8;

  const T* weights;      // [width / panel_width, depth, panel_width]
  const T* corrections;  // [width], if the inputs are shifted
  std::int64_t depth;    // in words
  int width;
  int pairs;
  /// The last pair is repeated, to fill a tile and the one that it looks ahead to. All of a tile's
  /// loads precede its stores, so the copies compute and store the same value.
  const T* inputs[Band::max_slots + 2 * tallest_tile];
  T* sums[Band::max_slots + tallest_tile];

  /// `tap` must have a pair.
  SPVOX_INLINE void aim(std::span<const Pair> tap, Matrix<const T> input, T* band_sums) {
    pairs = static_cast<int>(tap.size());
    const int pitch = width;
    const std::uint64_t input_pitch = static_cast<unsigned>(input.pitch);
    for (std::size_t i = 0; i < tap.size(); ++i) {
      inputs[i] = input.data + static_cast<unsigned>(tap[i].input) * input_pitch;
      sums[i] = band_sums + tap[i].slot * pitch;
    }
    std::fill_n(inputs + pairs, 2 * tallest_tile, inputs[pairs - 1]);
    std::fill_n(sums + pairs, tallest_tile, sums[pairs - 1]);
  }
};

/// Keeps `Height` rows of `Width` vectors of sums in registers while it walks the input channels.
/// Input rows are read where they lie. Fold expressions unroll it at any optimisation level.
template <class Dot, int Bytes, int Height, int Width>
class RegisterTile {
  using T = typename Dot::Sum;
  using Lanes = typename Vector<T, Bytes>::Type;
  static constexpr int lanes = Vector<T, Bytes>::lanes;
  static_assert(Height <= TapProduct<T>::tallest_tile);

 public:
  static constexpr int channels = Width * lanes;

  /// Adds the product to the output channels `[channel, channel + channels)`.
  static SPVOX_INLINE void multiply(const TapProduct<T>& product, int channel) {
    for (int first = 0; first < product.pairs; first += Height) {
      step(product, first, channel, std::make_integer_sequence<int, Height>{},
           std::make_integer_sequence<int, Height * Width>{});
    }
  }

 private:
  template <int... Row, int... Cell>
  static SPVOX_INLINE void step(const TapProduct<T>& product, int first, int channel,
                                std::integer_sequence<int, Row...>,
                                std::integer_sequence<int, Cell...> cells) {
    constexpr int line = cache_line / sizeof(T);
    constexpr auto columns = std::make_integer_sequence<int, Width>{};
    const std::int64_t depth = product.depth;
    const T* const inputs[] = {product.inputs[first + Row]...};
    const T* weights = product.weights + weight_offset(channel, depth);
    // A wide filter outgrows the second-level cache, so each tile asks for an eighth of the weights
    // that come next.
    constexpr int share = channels * sizeof(T) / 8;  // in bytes, for each input channel
    const std::uintptr_t next_weights =
        reinterpret_cast<std::uintptr_t>(weights + channels * depth) +
        first / Height % 8 * share * depth;

    Lanes sums[Height * Width];
    (load_vector(sums[Cell], product.sums[first + Cell / Width] + channel + Cell % Width * lanes),
     ...);
    if constexpr (Dot::shifted) correct(sums, product.corrections + channel, columns, cells);
    std::int64_t k = 0;
    for (; k + line <= depth; k += line) {
      (prefetch<Cache::first>(
           reinterpret_cast<std::uintptr_t>(product.inputs[first + Height + Row] + k * Dot::parts)),
       ...);
      for (int byte = 0; byte < share * line; byte += cache_line) {
        prefetch<Cache::second>(next_weights + k * share + byte);
      }
      // In a tile of one vector, the loop would be a third of the instructions.
      constexpr int unrolled = Width == 1 ? line : 1;
      for (int i = 0; i < line; i += unrolled)
        add_words(sums, inputs, weights, k + i, depth, std::make_integer_sequence<int, unrolled>{});
    }
    for (; k < depth; ++k) add(sums, inputs, weights, k, depth, columns, cells);
    T* const outputs[] = {product.sums[first + Row] + channel...};
    (store_vector(outputs[Cell / Width] + Cell % Width * lanes, sums[Cell]), ...);
  }

  template <int... Col, int... Cell>
  static SPVOX_INLINE void correct(Lanes* sums, const T* corrections,
                                   std::integer_sequence<int, Col...>,
                                   std::integer_sequence<int, Cell...>) {
    Lanes terms[Width];
    (load_vector(terms[Col], corrections + Col * lanes), ...);
    ((sums[Cell] += terms[Cell % Width]), ...);
  }

  template <int... Word>
  static SPVOX_INLINE void add_words(Lanes* sums, const T* const* inputs, const T* weights,
                                     std::int64_t k, std::int64_t depth,
                                     std::integer_sequence<int, Word...>) {
    (add(sums, inputs, weights, k + Word, depth, std::make_integer_sequence<int, Width>{},
         std::make_integer_sequence<int, Height * Width>{}),
     ...);
  }

  /// The products of word `k`, from that part on.
  template <int Part = 0, int... Col, int... Cell>
  static SPVOX_INLINE void add(Lanes* sums, const T* const* inputs, const T* weights,
                               std::int64_t k, std::int64_t depth,
                               std::integer_sequence<int, Col...> columns,
                               std::integer_sequence<int, Cell...> cells) {
    Lanes factors[Width];
    (load_vector(factors[Col], weights + k * panel_width + weight_offset(Col * lanes, depth)), ...);
    (Dot::template unpack<Part>(factors[Col]), ...);
    (Dot::add(sums[Cell], inputs[Cell / Width] + k * Dot::parts + Part, factors[Cell % Width]),
     ...);
    if constexpr (Part + 1 < Dot::parts)
      add<Part + 1>(sums, inputs, weights, k, depth, columns, cells);
  }

  static SPVOX_INLINE std::int64_t weight_offset(int channel, std::int64_t depth) {
    return channel / panel_width * depth * panel_width + channel % panel_width;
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
    RegisterTile<Dot, Bytes, Height, Width>::multiply(product, channel);
  }
};

}  // namespace spvox::detail
