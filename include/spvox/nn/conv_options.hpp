// The options of the convolution layers. Each kind of layer is its options' type.
//
// `groups` splits the input and the output channels evenly, and each group sees only its own. With
// as many groups as channels, the layer is depthwise. `seed` is for the initial parameters, which
// are the same on both devices. `capacity` is the output rows to allocate; with it, the layer does
// not wait.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/sparse/geometry.hpp"

namespace spvox {

/// The kernel is centred on each input row, and the output has the input's rows in their order.
template <int Dim>
struct SubMConvOptions {
  int in_channels = 0;
  int out_channels = 0;
  /// Odd on every axis.
  Extents<Dim> kernel_size = 3;
  Extents<Dim> dilation = 1;
  int groups = 1;
  bool bias = true;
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
  int groups = 1;
  bool bias = true;
  std::uint64_t seed = 0;
  std::optional<int> capacity{};
};

/// The output has a sorted row for every cell that an input reaches, so this layer makes new cells.
template <int Dim>
struct SparseConvTransposeOptions {
  int in_channels = 0;
  int out_channels = 0;
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> padding = 0;
  /// Cells added at the upper end of the output grid; less than the stride or the dilation.
  Extents<Dim> output_padding = 0;
  Extents<Dim> dilation = 1;
  int groups = 1;
  bool bias = true;
  std::uint64_t seed = 0;
  std::optional<int> capacity{};
};

/// Runs a `SparseConv` or a pooling layer backwards, with its stride, padding and dilation. The
/// output has that layer's input rows in their order.
template <int Dim>
struct SparseInverseConvOptions {
  int in_channels = 0;
  int out_channels = 0;
  /// That layer's.
  Extents<Dim> kernel_size = 3;
  int groups = 1;
  bool bias = true;
  std::uint64_t seed = 0;
};

namespace detail {

template <int Dim>
Geometry<ConvKind::submanifold> geometry_of(const SubMConvOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SubMConv1d", "SubMConv2d", "SubMConv3d", "SubMConv4d"};
  return submanifold_geometry(names[Dim - 1], options);
}

template <int Dim>
Geometry<ConvKind::regular> geometry_of(const SparseConvOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseConv1d", "SparseConv2d", "SparseConv3d",
                                        "SparseConv4d"};
  return regular_geometry(names[Dim - 1], options);
}

template <int Dim>
Geometry<ConvKind::transposed> geometry_of(const SparseConvTransposeOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseConvTranspose1d", "SparseConvTranspose2d",
                                        "SparseConvTranspose3d", "SparseConvTranspose4d"};
  return transposed_geometry(names[Dim - 1], options);
}

template <int Dim>
Geometry<ConvKind::inverse> geometry_of(const SparseInverseConvOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseInverseConv1d", "SparseInverseConv2d",
                                        "SparseInverseConv3d", "SparseInverseConv4d"};
  return {names[Dim - 1], {ConvKind::inverse, options.kernel_size}};
}

}  // namespace detail
}  // namespace spvox
