// Making, replacing and checking the parameters of a layer.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spvox/core/tensor.hpp"
#include "spvox/ops/feature_rows.hpp"

namespace spvox::detail {

/// SplitMix64. Unlike the standard distributions, it gives the same values on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// `count` values, uniform in `[-bound, bound)`.
  template <class T>
  std::vector<T> uniform(std::int64_t count, double bound) {
    std::vector<T> values(static_cast<std::size_t>(count));
    for (T& value : values) value = static_cast<T>(symmetric() * bound);
    return values;
  }

  /// `count` standard normal values, by the polar method.
  template <class T>
  std::vector<T> normal(std::int64_t count) {
    std::vector<T> values;
    values.reserve(static_cast<std::size_t>(count));
    while (std::ssize(values) < count) {
      const double x = symmetric();
      const double y = symmetric();
      const double square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      values.push_back(static_cast<T>(x * std::sqrt(-2 * std::log(square) / square)));
    }
    return values;
  }

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

 private:
  double symmetric() { return static_cast<double>(next() >> 11) * 0x1p-52 - 1; }

  std::uint64_t state_;
};

/// A copy of `value` that can replace `parameter`. Layers replace parameters and never write to
/// them, so copies of a layer share memory and still stay independent.
template <class T, int Rank, class Device>
Tensor<const T, Rank, Device> replacement(std::string_view operation, std::string_view name,
                                          const Tensor<const T, Rank, Device>& parameter,
                                          const Tensor<const T, Rank, Device>& value) {
  check_reachable(operation, "the layer is", parameter.device(), text("the ", name, " is"),
                  value.device());
  if (value.shape() != parameter.shape()) {
    fail(operation, "the ", name, " must have the shape ", parameter.shape(), ", got ",
         value.shape());
  }
  return value.to(parameter.device());
}

template <class Sum, class Device>
Tensor<const Sum, 1, Device> ones(const Device& device, int count) {
  return {device, {count}, std::vector<Sum>(count, 1)};
}

/// The channels of a norm's options.
template <class Options>
int checked_norm(std::string_view operation, const Options& options) {
  if (!(options.eps >= 0)) fail(operation, "eps must be at least 0, got ", options.eps);
  return checked_channels(operation, "channels", options.channels);
}

template <class T, class Device, class X,
          bool = require_same_device<Device, typename X::device_type>>
struct LayerInput : std::false_type {};

template <class T, class Device, class X>
struct LayerInput<T, Device, X, true> : std::is_same<T, typename X::value_type> {
  static_assert(std::is_same_v<T, typename X::value_type>,
                "spvox: the input's feature type is not the layer's; convert it with .cast<T>()");
};

/// True, or a compile error.
template <class T, class Device, class X>
inline constexpr bool require_input = LayerInput<T, Device, X>::value;

}  // namespace spvox::detail
