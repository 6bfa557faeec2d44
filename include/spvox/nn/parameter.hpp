// Making and replacing the parameters of a layer.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "spvox/core/sparse_tensor.hpp"
#include "spvox/core/tensor.hpp"

namespace spvox::detail {

/// SplitMix64. Unlike the standard distributions, it gives the same values on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// `count` values, uniform in `[-bound, bound)`.
  template <class T>
  std::vector<T> uniform(std::int64_t count, double bound) {
    std::vector<T> values(static_cast<std::size_t>(count));
    for (T& value : values) {
      value = static_cast<T>((static_cast<double>(next() >> 11) * 0x1p-52 - 1) * bound);
    }
    return values;
  }

 private:
  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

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

inline int checked_channels(std::string_view operation, std::string_view name, int channels) {
  if (channels < 1 || channels > max_channels) {
    fail(operation, name, " must be 1 to ", max_channels, ", got ", channels);
  }
  return channels;
}

}  // namespace spvox::detail
