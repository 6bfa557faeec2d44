// What the checked options of a convolution or a pooling layer come to.
#pragma once

#include <optional>
#include <string_view>

#include "spvox/core/rows.hpp"
#include "spvox/core/window.hpp"
#include "spvox/ops/indice_pairs.hpp"

namespace spvox::detail {

template <ConvKind Kind, int Dim>
struct Geometry {
  static constexpr ConvKind kind = Kind;

  std::string_view name;
  Window<Dim> window;
  std::optional<int> capacity{};

  template <class Device>
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input) const {
    return indice_pairs<Kind>(name, input, window, capacity);
  }
};

template <int Dim, class Options>
Geometry<ConvKind::regular, Dim> regular_geometry(std::string_view name, const Options& options) {
  check_capacity_option(name, options.capacity);
  return {name,
          Window<Dim>::regular(name, options.kernel_size, options.stride, options.padding,
                               options.dilation),
          options.capacity};
}

}  // namespace spvox::detail
