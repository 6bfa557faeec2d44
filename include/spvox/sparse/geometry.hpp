// Builds indice pairs from a geometry, with no layer.
//
// Each function first looks in the cache of its input, which layers share. Sizes are one number, or
// one for each axis. An impossible geometry throws `InvalidArgument`.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/kernel/rows.hpp"
#include "spvox/sparse/indice_pairs.hpp"
#include "spvox/sparse/window.hpp"

namespace spvox {

template <int Dim>
struct SubmanifoldPairOptions {
  /// Odd on every axis.
  Extents<Dim> kernel_size = 3;
  Extents<Dim> dilation = 1;
};

template <int Dim>
struct StridedPairOptions {
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> padding = 0;
  Extents<Dim> dilation = 1;
  /// Output rows to allocate. With it, building the pairs does not wait.
  std::optional<int> capacity{};
};

template <int Dim>
struct TransposedPairOptions {
  Extents<Dim> kernel_size = 3;
  Extents<Dim> stride = 1;
  Extents<Dim> padding = 0;
  /// Cells added at the upper end of the output grid; less than the stride or the dilation.
  Extents<Dim> output_padding = 0;
  Extents<Dim> dilation = 1;
  /// Output rows to allocate. With it, building the pairs does not wait.
  std::optional<int> capacity{};
};

namespace detail {

/// What the checked options of a function or a layer come to.
template <ConvKind Kind, int Dim>
struct Geometry {
  static constexpr ConvKind kind = Kind;

  std::string_view name;
  Window<Dim> window;
  std::optional<int> capacity{};

  template <class Device>
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input) const {
    return find_pairs<Kind>(name, input, window, capacity);
  }
};

template <int Dim, class Options>
Geometry<ConvKind::submanifold, Dim> submanifold_geometry(std::string_view name,
                                                          const Options& options) {
  return {name, Window<Dim>::submanifold(name, options.kernel_size, options.dilation)};
}

template <int Dim, class Options>
Geometry<ConvKind::regular, Dim> regular_geometry(std::string_view name, const Options& options) {
  check_capacity_option(name, options.capacity);
  return {name,
          Window<Dim>::regular(name, options.kernel_size, options.stride, options.padding,
                               options.dilation),
          options.capacity};
}

template <int Dim, class Options>
Geometry<ConvKind::transposed, Dim> transposed_geometry(std::string_view name,
                                                        const Options& options) {
  check_capacity_option(name, options.capacity);
  return {name,
          Window<Dim>::transposed(name, options.kernel_size, options.stride, options.padding,
                                  options.dilation, options.output_padding),
          options.capacity};
}

}  // namespace detail

/// The pairs of a `SubMConv`, whose output is `input` itself. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> submanifold_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<SubmanifoldPairOptions<Dim>>& options = {}) {
  return detail::submanifold_geometry<Dim>("submanifold_pairs", options).pairs(input);
}

/// The pairs of a `SparseConv` or of pooling. The output has a sorted row for every cell with an
/// input in its window. Building them waits once, unless a capacity is stated.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> strided_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<StridedPairOptions<Dim>>& options) {
  return detail::regular_geometry<Dim>("strided_pairs", options).pairs(input);
}

/// The pairs of a `SparseConvTranspose`. The output has a sorted row for every cell that an input
/// reaches. Building them waits once, unless a capacity is stated.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> transposed_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<TransposedPairOptions<Dim>>& options) {
  return detail::transposed_geometry<Dim>("transposed_pairs", options).pairs(input);
}

/// The pairs of a `SparseInverseConv`, which lead from the output of `strided` back to its input.
/// Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> inverse_pairs(const IndicePairs<Dim, Device>& strided) {
  constexpr std::string_view name = "inverse_pairs";
  if (detail::Access::state(strided).window.kind != detail::ConvKind::regular) {
    detail::fail(name, "these are not strided pairs; give it those of strided_pairs, a SparseConv ",
                 "or a pooling layer");
  }
  return detail::find_inverse_pairs(name, strided.output(), strided.input(),
                                    detail::Window<Dim>::inverse(name, strided.kernel_size()));
}

}  // namespace spvox
