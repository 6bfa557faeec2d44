// The types that features can have, and the conversions among them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/bfloat16.hpp"
#include "spvox/core/half.hpp"
#include "spvox/core/portable.hpp"
#include "spvox/core/vector.hpp"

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

#if defined(SPVOX_GNU_EXTENSIONS) && !defined(__CUDA_ARCH__)
/// Between `float` and a narrow type, as one vector: from a loop, GCC makes scalar code.
template <class To, class From, int N>
SPVOX_INLINE Pack<To, N> convert_vector(const Pack<From, N>& values) {
  using Shorts = typename Vector<std::uint16_t, 2 * N>::Type;
  using Words = typename Vector<std::uint32_t, 4 * N>::Type;
  Words bits;
  if constexpr (sizeof(From) == 2) {
    Shorts narrow;
    load_vector(narrow, values.values);
    bits = __builtin_convertvector(narrow, Words);
  } else {
    load_vector(bits, values.values);
  }
  if constexpr (std::is_same_v<From, Half>) HalfBits<4 * N>::widen(bits);
  if constexpr (std::is_same_v<From, BFloat16>) bits <<= 16;
  if constexpr (std::is_same_v<To, Half>) HalfBits<4 * N>::narrow(bits);
  if constexpr (std::is_same_v<To, Tf32>) shorten<13>(bits);
  if constexpr (std::is_same_v<To, BFloat16>) {
    shorten<16>(bits);
    bits >>= 16;
  }
  Pack<To, N> result;
  if constexpr (sizeof(To) == 2) {
    store_vector(result.values, __builtin_convertvector(bits, Shorts));
  } else {
    store_vector(result.values, bits);
  }
  return result;
}
#endif

template <class To, class From, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE Pack<To, N> convert_each(const Pack<From, N>& values) {
#if defined(SPVOX_GNU_EXTENSIONS) && !defined(__CUDA_ARCH__)
  if constexpr (N >= 4 && ((std::is_same_v<To, float> && is_narrow<From>) ||
                           (std::is_same_v<From, float> && is_narrow<To>)))
    return convert_vector<To>(values);
#endif
  Pack<To, N> result;
  for (int i = 0; i < N; ++i) result[i] = convert<To>(values[i]);
  return result;
}

}  // namespace detail
}  // namespace spvox
