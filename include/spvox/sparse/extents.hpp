// One integer for each spatial axis.
#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"

namespace spvox {

/// The index columns after the batch. A checkpoint's kernels assume the order that trained them:
/// z, y, x in SECOND and OpenPCDet, and x, y, z in Pointcept.
enum class AxisOrder : std::uint8_t { zyx, xyz };

/// A grid shape, kernel size, stride, padding or dilation, in the order of the index columns
/// (z, y, x in three dimensions). `3` means 3 on every axis, and `{3, 1, 1}` gives each its own.
template <int Dim>
class Extents {
  static_assert(1 <= Dim && Dim <= 4, "spvox: a grid has 1 to 4 dimensions");

 public:
  SPVOX_HOST_DEVICE constexpr Extents(int all = 0) {
    for (int& value : values_) value = all;
  }

  template <std::integral... Values>
    requires(Dim > 1 && sizeof...(Values) == Dim)
  constexpr Extents(Values... values) : values_{static_cast<int>(values)...} {
    if (!(std::in_range<int>(values) && ...)) {
      detail::fail("Extents", "each value must fit an int, got", detail::text(" ", values)...);
    }
  }

  SPVOX_HOST_DEVICE constexpr int& operator[](int axis) { return values_[axis]; }
  SPVOX_HOST_DEVICE constexpr int operator[](int axis) const { return values_[axis]; }

  [[nodiscard]] constexpr const int* begin() const { return values_; }
  [[nodiscard]] constexpr const int* end() const { return values_ + Dim; }

  friend bool operator==(const Extents&, const Extents&) = default;

 private:
  int values_[Dim]{};
};

}  // namespace spvox
