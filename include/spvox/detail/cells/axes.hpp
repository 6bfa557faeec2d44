// `Extents` as all code below the typed API has them: their number is a value.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "spvox/sparse/extents.hpp"

namespace spvox::detail {

inline constexpr int max_dimensions = 4;

/// A kernel loops up to `max_dimensions` and skips the axes from `size()` on, since an index that
/// is not a constant would move the values out of its registers.
class Axes {
 public:
  Axes() = default;

  template <int Dim>
  Axes(const Extents<Dim>& extents) : Axes(std::span<const int>(extents.begin(), Dim)) {}

  /// There must be `max_dimensions` values or fewer.
  explicit Axes(std::span<const int> values) : size_(static_cast<int>(values.size())) {
    std::ranges::copy(values, values_);
  }

  static Axes repeat(int size, int value) {
    Axes axes;
    axes.size_ = size;
    std::fill_n(axes.values_, size, value);
    return axes;
  }

  /// As many axes, with `value` on each.
  [[nodiscard]] Axes filled(int value) const { return repeat(size_, value); }
  [[nodiscard]] bool all(int value) const { return *this == filled(value); }

  /// The first axes that it lacks get `fill`.
  template <int Dim>
  [[nodiscard]] Extents<Dim> extents(int fill = 1) const {
    Extents<Dim> result = fill;
    for (int axis = 0; axis < lesser(size_, Dim); ++axis)
      result[Dim - 1 - axis] = values_[size_ - 1 - axis];
    return result;
  }

  /// Only for values whose product is known to fit.
  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t volume() const {
    std::int64_t product = 1;
    for (int axis = 0; axis < max_dimensions; ++axis) product *= axis < size_ ? values_[axis] : 1;
    return product;
  }

  /// For messages.
  [[nodiscard]] char name(int axis) const { return "tzyx"[max_dimensions - size_ + axis]; }

  [[nodiscard]] SPVOX_HOST_DEVICE int size() const { return size_; }
  SPVOX_HOST_DEVICE int& operator[](int axis) { return values_[axis]; }
  SPVOX_HOST_DEVICE int operator[](int axis) const { return values_[axis]; }
  [[nodiscard]] const int* begin() const { return values_; }
  [[nodiscard]] const int* end() const { return values_ + size_; }

  friend bool operator==(const Axes&, const Axes&) = default;

 private:
  int size_ = 0;
  int values_[max_dimensions]{};
};

}  // namespace spvox::detail
