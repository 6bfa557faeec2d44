// Dropout whose mask is a function of its seed, so the gradient needs to keep none.
#pragma once

#include <cstdint>

#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

/// Draw `n` of SplitMix64, which needs none of the draws before it.
SPVOX_HOST_DEVICE SPVOX_INLINE std::uint64_t random_bits(std::uint64_t seed, std::uint64_t n) {
  std::uint64_t bits = seed + (n + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// A reader.
template <class T>
struct Dropped {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  std::uint64_t seed;
  std::uint64_t dropped;  // of 2^32 draws
  Sum factor;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    auto values = load_as<Sum, N>(input, row, channel);
    for (int i = 0; i < N; ++i) {
      const bool kept = random_bits(seed, row * input.pitch + channel + i) >> 32 >= dropped;
      values[i] = choose(kept, values[i] * factor, Sum{0});
    }
    return values;
  }
};

inline void check_probability(std::string_view operation, double probability) {
  if (!(probability >= 0) || probability > 1)
    fail(operation, "probability must be 0 to 1, got ", probability);
}

template <class T, class Device>
Tensor<T, 2, Device> drop_values(const RowOperands<T, Device>& operands, double probability,
                                 std::uint64_t seed) {
  check_probability(operands.operation(), probability);
  return tabulate<T>(
      operands.device(), operands.rows, operands.input.pitch,
      Dropped<T>{operands.input, random_bits(seed, 0),
                 static_cast<std::uint64_t>(probability * 0x1p32),
                 static_cast<Accumulator<T>>(probability < 1 ? 1 / (1 - probability) : 0)});
}

}  // namespace detail

/// Sets each value to zero with this `probability`, and divides the others by what is left of 1. A
/// seed gives one mask on every device. The gradient is the same call on the output's.
template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> dropout(const X& x, double probability, std::uint64_t seed) {
  return detail::replace_features(
      x, detail::drop_values(detail::RowOperands("dropout", x), probability, seed));
}

template <class X, class Sum>
[[nodiscard]] auto dropout(const Tracked<X, Sum>& x, double probability, std::uint64_t seed) {
  return detail::derive_from(
      x, spvox::dropout(x.value(), probability, seed),
      [=](const auto& gradient) { return spvox::dropout(gradient, probability, seed); });
}

/// Returns its input, but on a `Tape` in training mode, where each call draws a mask from the
/// tape's `seed`.
struct Dropout {
  double probability = 0.5;

  template <detail::PlainOrTracked X>
  [[nodiscard]] auto operator()(const X& x) const {
    detail::check_probability("Dropout", probability);
    if constexpr (detail::is_tracked<X>) {
      const auto& recording = detail::trace_of(x).recording;
      const bool training = recording->options.batch_statistics;
      return spvox::dropout(x, training ? probability : 0, training ? recording->next_seed() : 0);
    } else {
      return x;
    }
  }
};

}  // namespace spvox
