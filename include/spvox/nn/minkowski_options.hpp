// The options of the layers with MinkowskiEngine's geometry, which sparse/minkowski_geometry.hpp
// describes. A kernel may be even. conv_options.hpp describes the members that are not named here.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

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
struct MinkowskiGeometry {
  enum class Cells : std::uint8_t { floor, expanded, generated };

  std::string_view name;
  Cells cells;
  Window<Dim> window;
  std::optional<int> capacity;

  template <class Options>
  MinkowskiGeometry(std::string_view layer, Cells kind, const Options& options)
      : name(layer),
        cells(kind),
        window(
            Window<Dim>::regular(name, options.kernel_size, options.stride, 0, options.dilation)),
        capacity(options.capacity) {
    check_capacity_option(name, capacity);
  }

  template <class Device>
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input) const {
    if (cells == Cells::floor)
      return pairs(input, floor_cells_as(name, input, window.stride, capacity));
    if (window.pointwise()) return pairs(input, input);
    return pairs(input, spread_cells_as(name, input, kernel(), window.stride,
                                        cells == Cells::generated, capacity));
  }

  template <class Device>
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input,
                                               const Coordinates<Dim, Device>& target) const {
    const bool transposed = cells == Cells::generated;
    const auto& fine = transposed ? target : input;
    const auto& coarse = transposed ? input : target;
    for (int axis = 0; axis < Dim; ++axis) {
      if (coarse.tensor_stride()[axis] ==
          std::int64_t{fine.tensor_stride()[axis]} * window.stride[axis])
        continue;
      fail(name, "the stride ", window.stride, " does not lead from the tensor stride ",
           input.tensor_stride(), " to the target's ", target.tensor_stride(),
           "; give it another target");
    }
    return find_pairs_between(name, fine, coarse, kernel(), transposed);
  }

 private:
  [[nodiscard]] KernelOptions<Dim> kernel() const { return {window.kernel, window.dilation}; }
};

template <int Dim>
MinkowskiGeometry<Dim> geometry_of(const MinkowskiConvOptions<Dim>& options) {
  using Cells = typename MinkowskiGeometry<Dim>::Cells;
  return {"MinkowskiConv", options.expand ? Cells::expanded : Cells::floor, options};
}

template <int Dim>
MinkowskiGeometry<Dim> geometry_of(const MinkowskiConvTransposeOptions<Dim>& options) {
  return {"MinkowskiConvTranspose", MinkowskiGeometry<Dim>::Cells::generated, options};
}

}  // namespace detail
}  // namespace spvox
