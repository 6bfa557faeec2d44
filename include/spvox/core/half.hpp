// A 16-bit floating-point storage type that needs no CUDA header.
#pragma once

#include <cstdint>

#include "spvox/core/portable.hpp"
#include "spvox/core/vector.hpp"

namespace spvox {
namespace detail {

/// The host's conversions between the bits of floats and those of halves, each in a word. They
/// compute every case and then select, so that they serve vectors too.
template <int Bytes>
struct HalfBits {
  using Words = typename Vector<std::uint32_t, Bytes>::Type;

  // As bits of a float: the difference between the two exponent biases, and 2^-14.
  static constexpr std::uint32_t exponent_gap = (127U - 15U) << 23;
  static constexpr std::uint32_t smallest_normal = (127U - 14U) << 23;
  /// Floats just above this 0.5 lie 2^-24 apart, as subnormal halves do.
  static constexpr std::uint32_t one_half = 126U << 23;

  static SPVOX_INLINE void narrow(Words& bits) {
    const Words magnitude = bits & 0x7fffffffU;
    const Words infinity = Words{} + 0x7c00U;
    Words normal = (magnitude - exponent_gap + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    keep_if_less<Words>(normal, normal, infinity, infinity);
    Words result = magnitude;
    add_as_floats<Bytes>(result, 0.5F);
    result -= one_half;
    keep_if_less<Words>(result, magnitude, Words{} + smallest_normal, normal);
    keep_if_less<Words>(result, magnitude, Words{} + 0x7f800001U, Words{} + 0x7fffU);
    bits = (bits >> 16 & 0x8000U) | result;
  }

  static SPVOX_INLINE void widen(Words& bits) {
    const Words magnitude = bits & 0x7fffU;
    Words normal = (magnitude << 13) + exponent_gap;
    keep_if_less<Words>(normal, magnitude, Words{} + 0x7c00U, normal + exponent_gap);
    Words result = magnitude | one_half;
    add_as_floats<Bytes>(result, -0.5F);
    keep_if_less<Words>(result, magnitude, Words{} + 0x400U, normal);
    bits = (bits & 0x8000U) << 16 | result;
  }
};

}  // namespace detail

/// IEEE 754 binary16, with the layout of CUDA's `__half`. Arithmetic happens in `float`.
class Half {
 public:
  Half() = default;

  /// Rounds to nearest, ties to even. Beyond 65504 lies infinity, and NaN stays NaN.
  SPVOX_HOST_DEVICE SPVOX_INLINE explicit Half(float value) : bits_(narrow(value)) {}

  /// Exact.
  SPVOX_HOST_DEVICE SPVOX_INLINE operator float() const { return widen(bits_); }

 private:
  SPVOX_HOST_DEVICE static SPVOX_INLINE std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    auto bits = detail::bit_cast<std::uint32_t>(value);
    detail::HalfBits<0>::narrow(bits);
    return static_cast<std::uint16_t>(bits);
#endif
  }

  SPVOX_HOST_DEVICE static SPVOX_INLINE float widen(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    std::uint32_t word = bits;
    detail::HalfBits<0>::widen(word);
    return detail::bit_cast<float>(word);
#endif
  }

  std::uint16_t bits_;
};

}  // namespace spvox
