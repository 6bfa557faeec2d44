// The ways to reduce several rows to one, channel by channel. A total starts as `initial()`, takes
// each row through `add`, and ends with `finish`, which is told how many rows there were.
#pragma once

#include <cmath>

#include "spvox/detail/kernel/readers.hpp"

namespace spvox::detail {

template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression): it also takes integers
}

/// The earlier of equals, and NaN if either is.
template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE T maximum(T earlier, T later) {
  return choose((later > earlier) | is_nan(later), later, earlier);
}

/// Whether `value` is the maximum that `maximum` found.
template <class Sum>
SPVOX_HOST_DEVICE SPVOX_INLINE bool attains(Sum value, Sum largest) {
  return (value == largest) | is_nan(value);
}

template <class Total>
struct Summing {
  using Sum = Total;

  bool mean = false;

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum initial() const { return 0; }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void add(Pack<Sum, N>& total, const Pack<Sum, N>& values,
                                          int /*tap*/, int /*channel*/) const {
    for (int i = 0; i < N; ++i) total[i] += values[i];
  }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void finish(Pack<Sum, N>& total, int count) const {
    if (!mean || count == 0) return;
    for (int i = 0; i < N; ++i) total[i] /= static_cast<Sum>(count);
  }
};

/// No rows give zero.
template <class Total>
struct Maximizing {
  using Sum = Total;

  Sum floor = -static_cast<Sum>(INFINITY);

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum initial() const { return floor; }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void add(Pack<Sum, N>& total, const Pack<Sum, N>& values,
                                          int /*tap*/, int /*channel*/) const {
    for (int i = 0; i < N; ++i) total[i] = maximum(total[i], values[i]);
  }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void finish(Pack<Sum, N>& total, int count) const {
    if (count == 0) total = {};
  }
};

/// A depthwise convolution.
template <class Weight>
struct Weighting {
  using Sum = Accumulator<Weight>;

  Matrix<const Weight> weights;  // [taps, channels]

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum initial() const { return 0; }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void add(Pack<Sum, N>& total, const Pack<Sum, N>& values, int tap,
                                          int channel) const {
    const auto factors = load_as<Sum, N>(weights, tap, channel);
    for (int i = 0; i < N; ++i) total[i] += values[i] * factors[i];
  }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void finish(Pack<Sum, N>& /*total*/, int /*count*/) const {}
};

}  // namespace spvox::detail
