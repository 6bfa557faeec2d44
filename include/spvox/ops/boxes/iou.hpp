// The overlap of rotated boxes.
//
// A box is a row of seven values or more, `float` or `double`: its middle x, y, z, its sides along
// and across its heading and on z, and its yaw, anticlockwise from x. A box with a side that is not
// above zero, or with a value that is not finite, is *empty*: it overlaps nothing, not even itself.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/operands.hpp"
#include "spvox/detail/kernel/tabulate.hpp"

namespace spvox {

enum class Overlap : std::uint8_t {
  /// Of the areas seen from above. It reads neither z nor the side on z.
  birds_eye_view,
  volume,
};

namespace detail {

inline constexpr int box_values = 7;

/// Only the middle needs the caller's precision, for map coordinates: all that follows works on the
/// difference of two.
template <class Real>
struct Box {
  Real x, y, z;
  float length, width, height;
  Real yaw;

  SPVOX_HOST_DEVICE static Box at(Matrix<const Real> boxes, std::int64_t row) {
    const Real* v = boxes.data + row * boxes.pitch;
    return {v[0],
            v[1],
            v[2],
            static_cast<float>(v[3]),
            static_cast<float>(v[4]),
            static_cast<float>(v[5]),
            v[6]};
  }

  [[nodiscard]] SPVOX_HOST_DEVICE bool has_area() const {
    return is_finite(x) && is_finite(y) && is_finite(yaw) && is_finite(length) &&
           is_finite(width) && length > 0 && width > 0;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE bool has_height() const {
    return is_finite(z) && is_finite(height) && height > 0;
  }

  /// No corner is further from the middle.
  [[nodiscard]] SPVOX_HOST_DEVICE float reach() const { return length / 2 + width / 2; }
};

struct Point2 {
  float x, y;
};

template <class Real>
SPVOX_HOST_DEVICE float apart(Real from, Real to) {
  return static_cast<float>(to - from);
}

SPVOX_HOST_DEVICE inline float within(float value, float bound) {
  return lesser(greater(value, -bound), bound);
}

/// The mean of `within(y, bound)` as `y` runs evenly from `a` to `b`.
SPVOX_HOST_DEVICE inline float clamped_mean(float a, float b, float bound) {
  const float low = lesser(a, b);
  const float high = greater(a, b);
  const float below = greater(lesser(high, -bound) - low, 0.0F);
  const float above = greater(high - greater(low, bound), 0.0F);
  const float inside = within(high, bound) - within(low, bound);
  const float middle = (within(high, bound) + within(low, bound)) / 2;
  const float all = below + inside + above;
  return all > 0 ? (bound * (above - below) + middle * inside) / all : middle;
}

/// The integral of y dx along an edge, with both clamped to the rectangle `±half`.
SPVOX_HOST_DEVICE inline float clamped_integral(Point2 from, Point2 to, Point2 half) {
  const float start = within(from.x, half.x);
  const float end = within(to.x, half.x);
  if (start == end) return 0;
  const auto y_at = [&](float x) {
    return from.y + (to.y - from.y) * ((x - from.x) / (to.x - from.x));
  };
  return (end - start) * clamped_mean(y_at(start), y_at(end), half.y);
}

SPVOX_HOST_DEVICE inline float as_angle(float yaw) { return yaw; }

/// Whole turns go first, or they would take the float's bits.
SPVOX_HOST_DEVICE inline float as_angle(double yaw) {
  constexpr double whole = 2 * std::numbers::pi;
  return static_cast<float>(yaw - whole * ::rint(yaw / whole));
}

/// The area that two boxes share, in squares of `unit`.
///
/// In the frame of `a`, clamping the outline of `b` to `a` leaves the outline of what they share,
/// and Green's theorem gives its area. Unlike clipping a polygon, that needs no list of corners and
/// has no special case where edges coincide.
template <class Real>
SPVOX_HOST_DEVICE float shared_area(const Box<Real>& a, const Box<Real>& b, float unit) {
  const auto turned = [](Point2 p, float cosine, float sine) {
    return Point2{p.x * cosine - p.y * sine, p.x * sine + p.y * cosine};
  };
  const float yaw = as_angle(a.yaw);
  const float turn = as_angle(b.yaw - a.yaw);
  const Point2 middle =
      turned({apart(a.x, b.x) / unit, apart(a.y, b.y) / unit}, ::cosf(yaw), -::sinf(yaw));
  const float cosine = ::cosf(turn);
  const float sine = ::sinf(turn);
  const Point2 p = turned({b.length / unit / 2, b.width / unit / 2}, cosine, sine);
  const Point2 q = turned({b.length / unit / 2, -b.width / unit / 2}, cosine, sine);
  const Point2 corners[] = {{middle.x + p.x, middle.y + p.y},  // clockwise
                            {middle.x + q.x, middle.y + q.y},
                            {middle.x - p.x, middle.y - p.y},
                            {middle.x - q.x, middle.y - q.y}};
  const Point2 half{a.length / unit / 2, a.width / unit / 2};
  float area = 0;
  for (int i = 0; i < 4; ++i) area += clamped_integral(corners[i], corners[(i + 1) % 4], half);
  // Boxes that are apart leave terms which cancel but for their rounding.
  return area > 1e-6F * half.x * half.y ? area : 0;
}

/// Always 0 to 1. Lengths are taken relative to the longest side, so no product overflows.
template <class Real>
SPVOX_HOST_DEVICE float iou(const Box<Real>& a, const Box<Real>& b, Overlap overlap) {
  const float reach = a.reach() + b.reach();
  if (::fabsf(apart(a.x, b.x)) > reach || ::fabsf(apart(a.y, b.y)) > reach) return 0;
  if (!a.has_area() || !b.has_area()) return 0;
  const float unit = greater(greater(a.length, a.width), greater(b.length, b.width));
  float size_a = (a.length / unit) * (a.width / unit);
  float size_b = (b.length / unit) * (b.width / unit);
  float shared = shared_area(a, b, unit);
  if (overlap == Overlap::volume) {
    if (!a.has_height() || !b.has_height()) return 0;
    const float tallest = greater(a.height, b.height);
    const float depth = a.height / 2 + b.height / 2 - ::fabsf(apart(a.z, b.z));
    shared *= greater(lesser(depth, lesser(a.height, b.height)), 0.0F) / tallest;
    size_a *= a.height / tallest;
    size_b *= b.height / tallest;
  }
  const float ratio = shared / (size_a + size_b - shared);
  return is_finite(ratio) && ratio > 0 ? lesser(ratio, 1.0F) : 0;
}

template <class Real>
struct PairwiseIou {
  Matrix<const Real> a;
  Matrix<const Real> b;
  std::int64_t columns;
  Overlap overlap;
  float* result;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    result[i] = iou(Box<Real>::at(a, i / columns), Box<Real>::at(b, i % columns), overlap);
  }
};

template <class U, class Device>
Matrix<const U> read_boxes(Operands<Device>& operands, const Tensor<U, 2, Device>& boxes) {
  static_assert(std::is_same_v<const U, const float> || std::is_same_v<const U, const double>,
                "spvox: boxes are float or double; convert them with .cast<float>()");
  if (boxes.extent(1) < box_values) {
    fail(operands.operation(), "boxes must be [count, 7] or wider, got the shape ", boxes.shape(),
         "; give x, y, z, three sides and the yaw");
  }
  return operands.read("the boxes are", boxes);
}

}  // namespace detail

/// `[a.extent(0), b.extent(0)]`: the intersection over the union of each pair, 0 to 1. Does not
/// wait.
template <class U, class Device, class V, class Other>
[[nodiscard]] Tensor<float, 2, Device> box_iou(const Tensor<U, 2, Device>& a,
                                               const Tensor<V, 2, Other>& b, Overlap overlap) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::Operands<Device> operands("box_iou", a.device());
    static_assert(std::is_same_v<const U, const V>,
                  "spvox: the boxes have two types; convert one with .cast<double>()");
    detail::PairwiseIou<std::remove_const_t<U>> body{detail::read_boxes(operands, a),
                                                     detail::read_boxes(operands, b), b.extent(0),
                                                     overlap, nullptr};
    const int pairs = detail::checked_rows(
        "box_iou", detail::element_count("box_iou", Shape<2>{a.extent(0), b.extent(0)}), "pairs");
    Tensor<float, 2, Device> result(a.device(), {a.extent(0), b.extent(0)});
    body.result = result.data();
    detail::run_each(a.device(), pairs, body);
    return result;
  }
}

}  // namespace spvox
