// The types that features can have, and the conversions among them.
#pragma once

#include <type_traits>

#include "spvox/core/bfloat16.hpp"
#include "spvox/core/half.hpp"
#include "spvox/core/portable.hpp"

namespace spvox {
namespace detail {

/// Stored with fewer bits than it is summed in.
template <class T>
inline constexpr bool is_narrow =
    std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> || std::is_same_v<T, Tf32>;

template <class T>
struct FeatureType : std::true_type {
  static_assert(is_narrow<T> || std::is_same_v<T, float> || std::is_same_v<T, double>,
                "spvox: features are float, double, spvox::Half, spvox::BFloat16 or spvox::Tf32");
};

/// True, or a compile error.
template <class T>
inline constexpr bool require_feature_type = FeatureType<T>::value;

}  // namespace detail

/// The type in which features of type `T` are summed, and in which layers keep their parameters.
template <class T>
using Accumulator = std::conditional_t<detail::is_narrow<T>, float, T>;

namespace detail {

template <class To, class From>
SPVOX_HOST_DEVICE SPVOX_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return static_cast<To>(static_cast<Accumulator<To>>(static_cast<Accumulator<From>>(value)));
  }
}

template <class To, class From, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE Pack<To, N> convert_each(const Pack<From, N>& values) {
  Pack<To, N> result;
  for (int i = 0; i < N; ++i) result[i] = convert<To>(values[i]);
  return result;
}

}  // namespace detail
}  // namespace spvox
