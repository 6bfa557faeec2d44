// The dense map that detection heads take.
#pragma once

#include <cstdint>

#include "spvox/sparse/sparse_tensor.hpp"

namespace spvox {
namespace detail {

template <class Sparse>
Shape<4> birds_eye_shape(const Sparse& x) {
  const Extents<3>& shape = x.shape();
  return {x.batch_size(), std::int64_t{x.channels()} * shape[0], shape[1], shape[2]};
}

}  // namespace detail

/// `[batch, channels * depth, height, width]`, where channel `c` at depth `z` is `c * depth + z`.
/// `x` is a sparse tensor of three dimensions, and may be tracked.
template <class Sparse>
[[nodiscard]] auto birds_eye_view(const Sparse& x) {
  return x.dense().template reshape<4>(detail::birds_eye_shape(x));
}

/// Overwrites all of `map`, which has that shape and any feature type.
template <class T, class Device, class U, class Other>
void birds_eye_view_into(const SparseTensor<T, 3, Device>& x, const Tensor<U, 4, Other>& map) {
  detail::require_map_shape("birds_eye_view_into", map.shape(), detail::birds_eye_shape(x));
  const Extents<3>& shape = x.shape();
  x.dense_into(
      map.template reshape<5>({x.batch_size(), x.channels(), shape[0], shape[1], shape[2]}));
}

}  // namespace spvox
