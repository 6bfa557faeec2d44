// The storage types that keep fp32's range and shorten its fraction. They need no CUDA header.
#pragma once

#include <cstdint>

#include "spvox/core/portable.hpp"

namespace spvox {
namespace detail {

/// Rounds the bits of floats to nearest even, so that the low `Dropped` are zero.
template <int Dropped, class Words>
SPVOX_HOST_DEVICE SPVOX_INLINE void shorten(Words& bits) {
  constexpr std::uint32_t unit = 1U << Dropped;
  const Words rounded = bits + (unit / 2 - 1) + (bits >> Dropped & 1);
  // Rounding could make a NaN infinite, or zero.
  const Words nan = 0U - ((0x7f800000U - (bits & 0x7fffffffU)) >> 31);
  bits = ((rounded & ~nan) | nan >> 1) & ~(unit - 1);
}

template <int Dropped>
SPVOX_HOST_DEVICE SPVOX_INLINE std::uint32_t shortened(float value) {
  auto bits = bit_cast<std::uint32_t>(value);
  shorten<Dropped>(bits);
  return bits;
}

}  // namespace detail

/// The upper half of a `float`, with the layout of CUDA's `__nv_bfloat16`. Arithmetic happens in
/// `float`.
class BFloat16 {
 public:
  BFloat16() = default;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  SPVOX_HOST_DEVICE SPVOX_INLINE explicit BFloat16(float value) : bits_(narrow(value)) {}

  /// Exact.
  SPVOX_HOST_DEVICE SPVOX_INLINE operator float() const {
    return detail::bit_cast<float>(std::uint32_t{bits_} << 16);
  }

 private:
  SPVOX_HOST_DEVICE static SPVOX_INLINE std::uint16_t narrow(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return static_cast<std::uint16_t>(detail::shortened<16>(value) >> 16);
#endif
  }

  std::uint16_t bits_;
};

/// A `float` with 10 bits of fraction, which tensor cores multiply. Choosing it as the feature type
/// is the one way to get TF32. Its bits are a valid `float`.
class Tf32 {
 public:
  Tf32() = default;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  SPVOX_HOST_DEVICE SPVOX_INLINE explicit Tf32(float value) : bits_(detail::shortened<13>(value)) {}

  /// Exact.
  SPVOX_HOST_DEVICE SPVOX_INLINE operator float() const { return detail::bit_cast<float>(bits_); }

 private:
  std::uint32_t bits_;
};

}  // namespace spvox
