// A shape, and a view of dense memory that a kernel can take by value.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "spvox/core/device.hpp"
#include "spvox/core/portable.hpp"

namespace spvox {

template <int Rank>
using Shape = std::array<std::int64_t, Rank>;

/// Contiguous row-major elements in the memory of `Device`. It owns nothing, checks nothing and is
/// trivially copyable. A `Cuda` view can be indexed only in device code.
template <class T, int Rank, DevicePolicy Device>
class TensorView {
 public:
  TensorView(T* data, const Shape<Rank>& shape) : data_(data) {
    for (int axis = 0; axis < Rank; ++axis) shape_[axis] = shape[axis];
  }

  /// Adds `const`. A view of another device's memory does not compile.
  template <class U, class Other>
    requires std::is_convertible_v<U (*)[], T (*)[]>
  SPVOX_HOST_DEVICE TensorView(const TensorView<U, Rank, Other>& other) : data_(other.data()) {
    static_assert(detail::require_same_device<Device, Other>);
    for (int axis = 0; axis < Rank; ++axis) shape_[axis] = other.extent(axis);
  }

  [[nodiscard]] SPVOX_HOST_DEVICE T* data() const { return data_; }
  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t extent(int axis) const { return shape_[axis]; }

  template <std::integral... Index>
    requires(sizeof...(Index) == Rank)
  SPVOX_HOST_DEVICE T& operator()(Index... index) const {
    std::int64_t offset = 0;
    int axis = 0;
    ((offset = offset * shape_[axis++] + static_cast<std::int64_t>(index)), ...);
    return data_[offset];
  }

 private:
  T* data_;
  std::int64_t shape_[Rank]{};
};

}  // namespace spvox
