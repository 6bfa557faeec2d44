// What the voxelizer returns, and the way back from voxels to points.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/detail/ops/voxel_steps.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {

/// The points that count towards no mean, by cause.
struct DroppedPoints {
  std::int64_t not_finite = 0;
  std::int64_t out_of_range = 0;
  std::int64_t over_max_points = 0;
  /// Their voxel was cut by `max_voxels` or by `capacity`.
  std::int64_t over_max_voxels = 0;

  [[nodiscard]] std::int64_t total() const {
    return not_finite + out_of_range + over_max_points + over_max_voxels;
  }
};

namespace detail {

/// What `Voxels` hold.
template <class Device>
struct FoundVoxels {
  Cells<Device> cells;
  Tensor<float, 2, Device> means;
  Tensor<std::int32_t, 1, Device> point_counts;
  Tensor<std::int32_t, 1, Device> point_to_voxel;
  Tensor<DropCounters, 1, Device> dropped;
  std::optional<Tensor<float, 3, Device>> points{};
};

}  // namespace detail

/// Voxels in three dimensions, or pillars in two.
template <int Dim, DevicePolicy Device>
class Voxels {
 public:
  /// The mean of each voxel's points, at sorted indices.
  SparseTensor<float, Dim, Device> tensor;
  /// How many points each mean covers.
  Tensor<std::int32_t, 1, Device> point_counts;
  /// The row of each point's voxel, or -1 if it has none. Clouds follow one another.
  Tensor<std::int32_t, 1, Device> point_to_voxel;
  /// With `padded_points`: `[rows, max_points, channels]`, each voxel's points in input order and
  /// then zeros.
  std::optional<Tensor<float, 3, Device>> points{};

  /// Waits.
  [[nodiscard]] DroppedPoints dropped() const {
    const detail::DropCounters counters = detail::fetch(dropped_.device(), dropped_.data());
    const auto with_key = [&](int key) {
      return counters.from_key[key] - counters.from_key[key + 1];
    };
    return {with_key(detail::not_finite_key), with_key(detail::out_of_range_key),
            counters.over_max_points, counters.over_max_voxels};
  }

 private:
  friend detail::Access;

  explicit Voxels(const detail::FoundVoxels<Device>& found)
      : tensor(found.means, detail::typed<Dim>(found.cells)),
        point_counts(found.point_counts),
        point_to_voxel(found.point_to_voxel),
        points(found.points),
        dropped_(found.dropped) {}

  Tensor<detail::DropCounters, 1, Device> dropped_;
};

/// `[points, channels]`: the row of `x` at each point's voxel, or zeros for a point with none. `x`
/// must be on the coordinates of `voxels.tensor`. Does not wait.
template <class T, int Dim, class Device, class Other>
[[nodiscard]] Tensor<T, 2, Device> voxels_to_points(const SparseTensor<T, Dim, Device>& x,
                                                    const Voxels<Dim, Other>& voxels) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("voxels_to_points", x);
    const auto& rows = voxels.point_to_voxel;
    operands.add("the voxels are", rows.device());
    if (!x.coordinates().same_as(voxels.tensor.coordinates())) {
      detail::fail("voxels_to_points", "the input is not on the voxels' coordinates; return to ",
                   "them with SparseInverseConv, or look its cells up with features_at");
    }
    return detail::take_rows<T>(x.device(), {static_cast<int>(rows.size())},
                                detail::Gathered<T>{operands.input, operands.rows, rows.data()});
  }
}

/// That of the tensor on the voxels' coordinates.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> voxels_to_points_backward(
    const Voxels<Dim, Device>& voxels, const Tensor<U, 2, Other>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    const auto& rows = voxels.point_to_voxel;
    detail::Operands<Device> operands("voxels_to_points", rows.device());
    const auto values =
        detail::read_gradient(operands, gradient, {rows.size(), gradient.extent(1)});
    return detail::scatter_sum<std::remove_const_t<U>>(
        rows.device(), values, rows.data(), static_cast<int>(rows.size()),
        detail::untyped(voxels.tensor.coordinates()).rows().capacity);
  }
}

template <class X, class Sum, int Dim, class Device>
[[nodiscard]] auto voxels_to_points(const Tracked<X, Sum>& x, const Voxels<Dim, Device>& voxels) {
  return detail::derive_from(
      x, spvox::voxels_to_points(x.value(), voxels),
      [voxels](const auto& gradient) { return voxels_to_points_backward(voxels, gradient); });
}

}  // namespace spvox
