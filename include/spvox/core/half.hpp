// A 16-bit floating-point storage type that needs no CUDA header.
#pragma once

#include <cstdint>

#include "spvox/core/portable.hpp"

namespace spvox {

/// IEEE 754 binary16, with the layout of CUDA's `__half`. Arithmetic happens in `float`.
class Half {
 public:
  Half() = default;

  /// Rounds to nearest, ties to even. Beyond 65504 lies infinity, and NaN stays NaN.
  SPVOX_HOST_DEVICE SPVOX_INLINE explicit Half(float value) : bits_(narrow(value)) {}

  /// Exact.
  SPVOX_HOST_DEVICE SPVOX_INLINE operator float() const { return widen(bits_); }

 private:
  // The host versions compute every case and then select, so that loops over them vectorise.
  SPVOX_HOST_DEVICE static SPVOX_INLINE std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const auto bits = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7fffffffU;
    const std::uint32_t odd = (magnitude >> 13) & 1;
    const std::uint32_t normal = (magnitude - exponent_gap + 0xfffU + odd) >> 13;
    // Floats just above 0.5 lie 2^-24 apart, as subnormal halves do, so the addition rounds.
    const std::uint32_t subnormal =
        detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t number =
        detail::choose(magnitude < smallest_normal, subnormal, detail::lesser(normal, 0x7c00U));
    return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) |
                                      detail::choose(magnitude > 0x7f800000U, 0x7fffU, number));
#endif
  }

  SPVOX_HOST_DEVICE static SPVOX_INLINE float widen(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t normal =
        (magnitude << 13) + detail::choose(magnitude >= 0x7c00U, 2 * exponent_gap, exponent_gap);
    const auto subnormal =
        detail::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return detail::bit_cast<float>(((bits & 0x8000U) << 16) |
                                   detail::choose(magnitude < 0x400U, subnormal, normal));
#endif
  }

  // As bits of a float: the difference between the two exponent biases, and 2^-14.
  static constexpr std::uint32_t exponent_gap = (127U - 15U) << 23;
  static constexpr std::uint32_t smallest_normal = (127U - 14U) << 23;

  std::uint16_t bits_;
};

}  // namespace spvox
