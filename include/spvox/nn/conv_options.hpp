// The options of the convolution layers. Each kind of layer is its options' type.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/core/extents.hpp"
#include "spvox/core/rows.hpp"
#include "spvox/core/window.hpp"

namespace spvox {

/// The kernel is centred on each input row, and the output has the input's rows in their order.
template <int Dim>
struct SubMConvOptions {
  int in_channels = 0;
  int out_channels = 0;
  /// Odd on every axis.
  Extents<Dim> kernel_size = 3;
  Extents<Dim> dilation = 1;
  bool bias = true;
  /// For the initial parameters, which are the same on both devices.
  std::uint64_t seed = 0;
};

/// The output has a sorted row for every cell with an input in its window.
template <int Dim>
struct SparseConvOptions {
  int in_channels = 0;
  int out_channels = 0;
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> padding = 0;
  Extents<Dim> dilation = 1;
  bool bias = true;
  /// For the initial parameters, which are the same on both devices.
  std::uint64_t seed = 0;
  /// Output rows to allocate. With it, the layer does not wait.
  std::optional<int> capacity{};
};

namespace detail {

/// What checked options come to.
template <int Dim>
struct ConvGeometry {
  std::string_view name;
  Window<Dim> window;
  std::optional<int> capacity{};
};

template <int Dim>
ConvGeometry<Dim> geometry_of(const SubMConvOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SubMConv1d", "SubMConv2d", "SubMConv3d", "SubMConv4d"};
  const std::string_view name = names[Dim - 1];
  return {name, Window<Dim>::submanifold(name, options.kernel_size, options.dilation)};
}

template <int Dim>
ConvGeometry<Dim> geometry_of(const SparseConvOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseConv1d", "SparseConv2d", "SparseConv3d",
                                        "SparseConv4d"};
  const std::string_view name = names[Dim - 1];
  check_capacity_option(name, options.capacity);
  return {name,
          Window<Dim>::regular(name, options.kernel_size, options.stride, options.padding,
                               options.dilation),
          options.capacity};
}

}  // namespace detail
}  // namespace spvox
