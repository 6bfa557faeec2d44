// Features at the active cells of a grid.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/tensor.hpp"
#include "spvox/detail/cells/dense_map.hpp"
#include "spvox/detail/kernel/operands.hpp"
#include "spvox/sparse/coordinates.hpp"

namespace spvox {

/// One row of features for each cell of some `Coordinates`. Copies share both.
template <class T, int Dim, DevicePolicy Device>
class SparseTensor {
  static_assert(detail::require_feature_type<T>);

 public:
  using value_type = T;
  using device_type = Device;

  /// Shares `features`, of shape `[coordinates.capacity(), channels]`.
  SparseTensor(const Tensor<T, 2, Device>& features, const Coordinates<Dim, Device>& coordinates)
      : features_(features), coordinates_(coordinates) {
    check_reachable("SparseTensor", "the features are", features.device(), "the coordinates are",
                    coordinates.device());
    if (features.extent(0) != coordinates.capacity()) {
      detail::fail("SparseTensor", "features need one row for each of the ", coordinates.capacity(),
                   " rows of indices, got the shape ", features.shape());
    }
    if (features.extent(1) < 1 || features.extent(1) > detail::max_channels) {
      detail::fail("SparseTensor", "features need 1 to ", detail::max_channels,
                   " channels, got the shape ", features.shape());
    }
  }

  /// Builds the coordinates as well; see their constructor.
  template <class Index, class Other>
  SparseTensor(const Tensor<T, 2, Device>& features, const Tensor<Index, 2, Other>& indices,
               const Extents<Dim>& shape, int batch_size = 1)
      : SparseTensor(features, checked_beside<Index>(features, indices, shape, batch_size)) {}

  /// A tensor of another device does not compile.
  template <class Other>
  SparseTensor(const SparseTensor<T, Dim, Other>& other)
      : SparseTensor(detail::if_same_device<Device, Other, SparseTensor>(other)) {}

  /// `[capacity, channels]`. Rows from `rows()` on are unspecified.
  [[nodiscard]] const Tensor<T, 2, Device>& features() const { return features_; }
  [[nodiscard]] const Coordinates<Dim, Device>& coordinates() const { return coordinates_; }
  [[nodiscard]] int channels() const { return static_cast<int>(features_.extent(1)); }

  // These are the coordinates'. Operations on a tensor run on its `device()`.
  [[nodiscard]] const Device& device() const { return coordinates_.device(); }
  [[nodiscard]] const Extents<Dim>& shape() const { return coordinates_.shape(); }
  [[nodiscard]] int batch_size() const { return coordinates_.batch_size(); }
  [[nodiscard]] std::int64_t rows() const { return coordinates_.rows(); }
  [[nodiscard]] const Tensor<const std::int32_t, 2, Device>& indices() const {
    return coordinates_.indices();
  }

  /// Always a copy. Waits only when it goes from a GPU to the CPU.
  template <DevicePolicy Target>
  [[nodiscard]] SparseTensor<T, Dim, Target> to(const Target& target) const {
    return {features_.to(target), coordinates_.to(target)};
  }

  /// Other features on the same coordinates.
  [[nodiscard]] SparseTensor with_features(const Tensor<T, 2, Device>& features) const {
    return {features, coordinates_};
  }

  /// Converted features on the same coordinates.
  template <class U>
  [[nodiscard]] SparseTensor<U, Dim, Device> cast() const {
    return {features_.template cast<U>(), coordinates_};
  }

  /// A dense map, with zeros at inactive cells.
  [[nodiscard]] Tensor<T, Dim + 2, Device> dense(
      DenseLayout layout = DenseLayout::channels_first) const {
    detail::Operands<Device> operands("dense", device());
    const detail::Matrix<const T> rows = operands.read("its features are", features_);
    return detail::scatter_to_dense<Dim>(detail::untyped(coordinates_).distinct("dense"), rows,
                                         layout);
  }

  /// Overwrites all of `map`, which has that shape and any feature type.
  template <class U, class Other>
  void dense_into(const Tensor<U, Dim + 2, Other>& map,
                  DenseLayout layout = DenseLayout::channels_first) const {
    if constexpr (detail::require_same_device<Device, Other> && detail::require_feature_type<U>) {
      const auto& cells = detail::untyped(coordinates_).distinct("dense_into");
      detail::require_map_shape("dense_into", map.shape(),
                                detail::dense_shape<Dim>(cells.grid, channels(), layout));
      detail::Operands<Device> operands("dense_into", device());
      operands.add("the map is", map.device());
      detail::write_dense(device(), detail::MapPlaces(cells),
                          operands.read("its features are", features_), layout, map.data());
    }
  }

 private:
  template <class Index>
  static Coordinates<Dim, Device> checked_beside(const Tensor<T, 2, Device>& features,
                                                 const Tensor<Index, 2, Device>& indices,
                                                 const Extents<Dim>& shape, int batch_size) {
    check_reachable("SparseTensor", "the features are", features.device(), "the indices are",
                    indices.device());
    return detail::Access::make<Coordinates<Dim, Device>>("SparseTensor", indices, shape,
                                                          batch_size);
  }

  Tensor<T, 2, Device> features_;
  Coordinates<Dim, Device> coordinates_;
};

}  // namespace spvox
