// The innermost loop of the CPU convolution.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "spvox/cpu/bands.hpp"
#include "spvox/cpu/simd.hpp"

namespace spvox::detail {

/// Packed weights come in panels of this many output channels. It is the widest vector, so one
/// packing serves every instruction set.
inline constexpr int panel_width = 16;

/// `sums[pair.slot] += input[pair.input] * weights` for the pairs of one tap.
template <class T>
struct TapProduct {
  std::span<const Pair> pairs{};
  const T* input;  // [rows, pitch], of which `depth` count
  std::int64_t pitch;
  const T* weights;  // [width / panel_width, depth, panel_width]
  T* sums;           // [slots, width]
  std::int64_t depth;
  int width;
};

/// Keeps `Height` rows of `Width` vectors of sums in registers while it walks the input channels.
/// Input rows are read where they lie. Fold expressions unroll it at any optimisation level.
template <class T, int Bytes, int Height, int Width>
class RegisterTile {
  using Lanes = typename Vector<T, Bytes>::Type;
  static constexpr int lanes = Vector<T, Bytes>::lanes;

 public:
  static constexpr int channels = Width * lanes;

  /// Adds the product to the output channels `[channel, channel + channels)`.
  static SPVOX_INLINE void multiply(const TapProduct<T>& product, int channel) {
    for (std::size_t first = 0; first < product.pairs.size(); first += Height) {
      step(product, first, channel, std::make_integer_sequence<int, Height>{},
           std::make_integer_sequence<int, Width>{},
           std::make_integer_sequence<int, Height * Width>{});
    }
  }

 private:
  template <int... Row, int... Col, int... Cell>
  static SPVOX_INLINE void step(const TapProduct<T>& product, std::size_t first, int channel,
                                std::integer_sequence<int, Row...>,
                                std::integer_sequence<int, Col...>,
                                std::integer_sequence<int, Cell...>) {
    // A short tile repeats its last pair. All loads precede all stores, so the copies compute and
    // store the same value, and no second loop is needed.
    const Pair pairs[] = {product.pairs[lesser(first + Row, product.pairs.size() - 1)]...};
    const std::int64_t depth = product.depth;
    const T* const inputs[] = {(product.input + pairs[Row].input * product.pitch)...};
    T* const outputs[] = {(product.sums + pairs[Row].slot * product.width + channel)...};
    const T* weights = product.weights + weight_offset(channel, depth);

    Lanes sums[Height * Width];
    (load_vector(sums[Cell], outputs[Cell / Width] + Cell % Width * lanes), ...);
    for (std::int64_t k = 0; k < depth; ++k, weights += panel_width) {
      Lanes factors[Width];
      (load_vector(factors[Col], weights + weight_offset(Col * lanes, depth)), ...);
      ((sums[Cell] += inputs[Cell / Width][k] * factors[Cell % Width]), ...);
    }
    (store_vector(outputs[Cell / Width] + Cell % Width * lanes, sums[Cell]), ...);
  }

  static SPVOX_INLINE std::int64_t weight_offset(int channel, std::int64_t depth) {
    return channel / panel_width * depth * panel_width + channel % panel_width;
  }
};

/// Covers the width with the largest tiles that the registers hold, beside one row of weights and
/// a broadcast input. Narrow tiles are taller, to keep enough independent sums in flight.
template <class Registers, class T>
SPVOX_INLINE void multiply_tap(const TapProduct<T>& product) {
  using Wide = RegisterTile<T, Registers::bytes, 6, Registers::count / 8>;
  int channel = 0;
  for (; channel + Wide::channels <= product.width; channel += Wide::channels) {
    Wide::multiply(product, channel);
  }
  if constexpr (Wide::channels > panel_width) {
    using Medium = RegisterTile<T, Registers::bytes, 8, 2>;
    if (channel + Medium::channels <= product.width) {
      Medium::multiply(product, channel);
      channel += Medium::channels;
    }
    if constexpr (Medium::channels > panel_width) {
      using Narrow = RegisterTile<T, Registers::bytes, 8, 1>;
      if (channel < product.width) Narrow::multiply(product, channel);
    }
  }
}

}  // namespace spvox::detail
