// What Sigmoid, SiLU and GELU are made of. The C library's `exp` and `erfc` take one value at a
// time, so fp32 on the CPU uses polynomials that vectorise.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// Horner's rule, from the highest coefficient down.
template <class... Rest>
SPVOX_HOST_DEVICE SPVOX_INLINE float polynomial(float x, float highest, Rest... rest) {
  ((highest = highest * x + rest), ...);
  return highest;
}

/// `exp(-a)` for `a >= 0`.
SPVOX_HOST_DEVICE SPVOX_INLINE double decay(double a) { return ::exp(-a); }

SPVOX_HOST_DEVICE SPVOX_INLINE float decay(float a) {
#ifdef __CUDA_ARCH__
  return ::expf(-a);
#else
  // exp(-a) = 2^-n exp(r) with |r| <= ln(2) / 2. The first part of ln(2) is short, so its product
  // with n is exact.
  constexpr float underflow = 87;
  const bool in_range = a < underflow;
  const float bounded = choose(in_range, a, underflow);
  const auto n = static_cast<std::int32_t>(bounded * 1.44269504F + 0.5F);  // NOLINT
  const auto steps = static_cast<float>(n);
  const float r = (steps * 0.693359375F - bounded) - steps * 2.12194440e-4F;  // NOLINT
  const float series =
      polynomial(r, 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F);
  return choose(in_range, series * bit_cast<float>((127 - n) << 23), choose(a != a, a, 0.0F));
#endif
}

/// The share of a standard normal distribution that lies above `a >= 0`.
SPVOX_HOST_DEVICE SPVOX_INLINE double normal_tail(double a) { return ::erfc(a * ::sqrt(0.5)) / 2; }

SPVOX_HOST_DEVICE SPVOX_INLINE float normal_tail(float a) {
  // A least-squares fit of the tail over exp(-a^2 / 2), within 1e-7 of it for a up to 14.
  const float t = 1 / (1 + 0.3F * a);
  return decay(a * a / 2) * t *
         polynomial(t, 0.00438202508F, 0.0158687946F, -0.11941032F, 0.166710552F, -0.0287567521F,
                    0.118967719F, 0.102115647F, 0.120478744F, 0.119643631F);
}

template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE T magnitude(T x) {
  return choose(x < 0, -x, x);
}

template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE T logistic(T x) {
  const T small = decay(magnitude(x));
  return choose(x < 0, small, T{1}) / (1 + small);
}

template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE T normal_distribution(T x) {
  const T tail = normal_tail(magnitude(x));
  return choose(x < 0, tail, 1 - tail);
}

}  // namespace spvox::detail
