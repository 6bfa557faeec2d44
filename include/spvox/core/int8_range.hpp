// The magnitudes that 127 steps of int8 may stand for.
#pragma once

#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// Whether a step and its inverse are both normal numbers.
inline bool is_int8_range(float range) {
  return is_finite(range) && range >= 1e-30F && range <= 1e30F;
}

inline float checked_range(std::string_view operation, std::string_view name, float range) {
  if (is_int8_range(range)) return range;
  fail(operation, name, " must be 1e-30 to 1e30, got ", range, "; calibrate the model again");
}

}  // namespace spvox::detail
