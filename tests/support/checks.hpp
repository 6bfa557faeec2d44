// Comparisons that the tests share.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <spvox/core/feature_type.hpp>
#include <string>
#include <vector>

namespace test {

/// `|actual - expected| / |expected|` in the L2 norm.
template <class A, class B>
double relative_error(const std::vector<A>& actual, const std::vector<B>& expected) {
  REQUIRE(actual.size() == expected.size());
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i];
    error += (actual[i] - wanted) * (actual[i] - wanted);
    norm += wanted * wanted;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

/// For one layer on inputs that `T` holds exactly. For a narrow type it is the rounding of the
/// output.
template <class T>
inline constexpr double layer_tolerance = 0x1p-11;
template <>
inline constexpr double layer_tolerance<spvox::BFloat16> = 0x1p-8;
template <>
inline constexpr double layer_tolerance<float> = 2e-6;
template <>
inline constexpr double layer_tolerance<double> = 1e-14;

/// How many values lie further from `expected` than rounding can take them, NaN included. A
/// distance over all values would hide a few wrong ones. Each may be off by `T`'s rounding of
/// itself and of terms that add up to `rounded_terms`, and by the error of a sum in
/// `Accumulator<T>`.
template <class T>
int misrounded(const std::vector<double>& actual, const std::vector<double>& expected,
               const std::vector<double>& rounded_terms = {}) {
  REQUIRE(actual.size() == expected.size());
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  const double floor = std::max(largest * layer_tolerance<spvox::Accumulator<T>>,
                                std::is_same_v<T, spvox::Half> ? 0x1p-23 : 0);  // its subnormals
  int wrong = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double size = std::abs(expected[i]) + (rounded_terms.empty() ? 0 : rounded_terms[i]);
    wrong += !(std::abs(actual[i] - expected[i]) <= layer_tolerance<T> * size + floor);
  }
  return wrong;
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

inline std::vector<std::size_t> nan_places(const std::vector<double>& values) {
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) places.push_back(i);
  }
  return places;
}

/// Checks that `action` throws an `Exception` whose message holds every one of `parts`.
template <class Exception, class Action>
void check_error(const Action& action, const std::vector<std::string>& parts) {
  try {
    static_cast<void>(action());
    FAIL_CHECK("nothing was thrown; expected: " << parts.front());
  } catch (const Exception& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      INFO(message, " lacks: ", part);
      CHECK(message.find(part) != std::string::npos);
    }
  }
}

}  // namespace test
