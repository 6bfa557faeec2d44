// What happens to a row of sums on its way to memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

/// The activations that are cheap enough to unroll into every convolution kernel.
enum class Activation : std::uint8_t { none, relu, leaky_relu };

template <class Sum, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE void activate(Pack<Sum, N>& sums, Activation activation,
                                             Sum negative_slope) {
  if (activation == Activation::relu) {
    SPVOX_AS_VECTOR
    for (int i = 0; i < N; ++i) sums[i] = choose(sums[i] < 0, Sum{0}, sums[i]);  // keeps NaN
  } else if (activation == Activation::leaky_relu) {
    SPVOX_AS_VECTOR
    for (int i = 0; i < N; ++i) sums[i] *= choose(sums[i] < 0, negative_slope, Sum{1});
  }
}

/// A writer: `output = activation((sum + bias) * scale + shift + residual)`, in the accumulator's
/// precision. A null pointer skips its step.
template <class T>
struct Epilogue {
  using Sum = Accumulator<T>;

  int channels = 0;
  T* output = nullptr;          // [rows, channels]
  const Sum* bias = nullptr;    // [channels]
  const Sum* scale = nullptr;   // [channels], given with `shift`
  const Sum* shift = nullptr;   // [channels]
  const T* residual = nullptr;  // [rows, channels]
  Activation activation = Activation::none;
  Sum negative_slope = 0;
  /// For `Tf32`: the output is read as `float`, and so keeps its whole fraction.
  bool unrounded = false;

  /// Finishes the channels `[channel, channel + N)` of one row.
  template <class U, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<U, N>& run, std::int64_t row,
                                            int channel) const {
    Pack<Sum, N> sums = convert_each<Sum>(run);
    const std::int64_t offset = row * channels + channel;
    if (bias) {
      const auto terms = Pack<Sum, N>::load(bias + channel);
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i) sums[i] += terms[i];
    }
    if (scale) {
      const auto factors = Pack<Sum, N>::load(scale + channel);
      const auto terms = Pack<Sum, N>::load(shift + channel);
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i) sums[i] = sums[i] * factors[i] + terms[i];
    }
    if (residual) {
      const auto terms = Pack<T, N>::load(residual + offset);
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i) sums[i] += convert<Sum>(terms[i]);
    }
    activate(sums, activation, negative_slope);
    auto values = convert_each<T>(sums);
    if constexpr (std::is_same_v<T, Tf32>) {
      for (int i = 0; i < N; ++i) values[i] = unrounded ? bit_cast<Tf32>(sums[i]) : values[i];
    }
    values.store(output + offset);
  }
};

}  // namespace spvox::detail
