// The generator of initial parameters.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "spvox/ops/rows/dropout.hpp"

namespace spvox::detail {

/// SplitMix64. Unlike the standard distributions, it gives the same values on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  /// `count` values, uniform in `[-bound, bound)`.
  template <class T>
  std::vector<T> uniform(std::int64_t count, double bound) {
    auto values = host_values<T>("initialize", count);
    for (T& value : values) value = static_cast<T>(symmetric() * bound);
    return values;
  }

  /// `count` standard normal values, by the polar method.
  template <class T>
  std::vector<T> normal(std::int64_t count) {
    auto values = host_values<T>("initialize", count);
    for (auto next = values.begin(); next != values.end();) {
      const double x = symmetric();
      const double y = symmetric();
      const double square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      *next++ = static_cast<T>(x * std::sqrt(-2 * std::log(square) / square));
    }
    return values;
  }

  std::uint64_t next() { return random_bits(seed_, draws_++); }

 private:
  double symmetric() { return static_cast<double>(next() >> 11) * 0x1p-52 - 1; }

  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

}  // namespace spvox::detail
