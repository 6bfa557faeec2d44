// The dense map that detection heads take.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "spvox/detail/cells/projection.hpp"
#include "spvox/ops/dense/dense.hpp"

namespace spvox {
namespace detail {

template <class Sparse>
Shape<4> birds_eye_shape(const Sparse& x, AxisOrder order) {
  const Extents<3>& shape = x.shape();
  const int z = order == AxisOrder::zyx ? 0 : 2;
  return {x.batch_size(), std::int64_t{x.channels()} * shape[z], shape[(z + 1) % 3],
          shape[(z + 2) % 3]};
}

}  // namespace detail

/// Overwrites all of `map`, which has the shape of `birds_eye_view` and any feature type.
template <class T, class Device, class U, class Other>
void birds_eye_view_into(const SparseTensor<T, 3, Device>& x, const Tensor<U, 4, Other>& map,
                         AxisOrder order = AxisOrder::zyx) {
  if constexpr (detail::require_same_device<Device, Other> && detail::require_feature_type<U>) {
    constexpr int axes[2][5] = {{0, 1, 2, 3, 4}, {0, 1, 4, 2, 3}};
    detail::require_map_shape("birds_eye_view_into", map.shape(),
                              detail::birds_eye_shape(x, order));
    detail::RowOperands operands("birds_eye_view_into", x);
    operands.add("the map is", map.device());
    const detail::MapPlaces places(detail::untyped(x.coordinates()).distinct("birds_eye_view"));
    detail::write_planes(x.device(), places, operands.input, axes[order == AxisOrder::xyz],
                         map.data());
  }
}

/// `[batch, channels * depth, y, x]`, where channel `c` at depth `z` is `c * depth + z`. For
/// indices in `AxisOrder::xyz`, as BEVFusion's, the last two axes are x and y.
template <class T, class Device>
[[nodiscard]] Tensor<T, 4, Device> birds_eye_view(const SparseTensor<T, 3, Device>& x,
                                                  AxisOrder order = AxisOrder::zyx) {
  Tensor<T, 4, Device> map(x.device(), detail::birds_eye_shape(x, order));
  birds_eye_view_into(x, map, order);
  return map;
}

template <class T, class Device>
[[nodiscard]] Tensor<T, 2, Device> birds_eye_view_backward(
    const SparseTensor<T, 3, Device>& x, AxisOrder order,
    const std::type_identity_t<Tensor<const T, 4, Device>>& gradient) {
  constexpr std::string_view name = "birds_eye_view";
  detail::Operands<Device> operands(name, x.device());
  operands.add("the gradient is", gradient.device());
  detail::require_gradient_shape(operands, gradient, detail::birds_eye_shape(x, order));
  detail::MapPlaces places(*detail::untyped(x.coordinates()));
  std::optional<Tensor<std::int32_t, 2, Device>> z_first;
  if (order == AxisOrder::xyz) {
    const detail::Projection turned{{2, 0, 1}};
    places.indices =
        z_first.emplace(detail::project_cells(name, x.device(), 3, {&places, 1}, {&turned, 1}))
            .data();
    places.shape = Extents<3>(x.shape()[2], x.shape()[0], x.shape()[1]);
  }
  return detail::gather_from_dense<T>(x.device(), places,
                                      {gradient.data(), x.channels(), places.shape.volume(), true});
}

template <class X, class Sum>
[[nodiscard]] auto birds_eye_view(const Tracked<X, Sum>& x, AxisOrder order = AxisOrder::zyx) {
  return detail::derive_from(x, spvox::birds_eye_view(x.value(), order),
                             [input = x.value(), order](const auto& gradient) {
                               return birds_eye_view_backward(input, order, gradient);
                             });
}

}  // namespace spvox
