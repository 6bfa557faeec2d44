// The options of the layers with MinkowskiEngine's geometry, which sparse/minkowski_geometry.hpp
// describes. A kernel may be even. conv_options.hpp describes the members that are not named here.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/sparse/minkowski_geometry.hpp"

namespace spvox {

/// The output is on the `floor_cells` of the input, or on a target.
template <int Dim>
struct MinkowskiConvOptions {
  int in_channels = 0;
  int out_channels = 0;
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> dilation = 1;
  int groups = 1;
  bool bias = false;
  /// Takes the `expanded_cells` instead.
  bool expand = false;
  std::uint64_t seed = 0;
  std::optional<int> capacity{};
};

/// The output is on a target, or without one on the `generated_cells` of the input.
template <int Dim>
struct MinkowskiConvTransposeOptions {
  int in_channels = 0;
  int out_channels = 0;
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> dilation = 1;
  int groups = 1;
  bool bias = false;
  std::uint64_t seed = 0;
  std::optional<int> capacity{};
};

namespace detail {

template <int Dim>
MinkowskiGeometry geometry_of(const MinkowskiConvOptions<Dim>& options) {
  return {"MinkowskiConv",
          options.expand ? Landing::expanded : Landing::floor,
          {options.kernel_size, options.dilation},
          options.stride,
          options.capacity};
}

template <int Dim>
MinkowskiGeometry geometry_of(const MinkowskiConvTransposeOptions<Dim>& options) {
  return {"MinkowskiConvTranspose",
          Landing::generated,
          {options.kernel_size, options.dilation},
          options.stride,
          options.capacity};
}

}  // namespace detail
}  // namespace spvox
