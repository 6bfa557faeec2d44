// Builds indice pairs from a geometry, with no layer.
//
// Each function first looks in the cache of its input, which layers share. Sizes are one number, or
// one for each axis. An impossible geometry throws `InvalidArgument`.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "spvox/detail/cells/pair_plan.hpp"
#include "spvox/detail/kernel/rows.hpp"
#include "spvox/sparse/indice_pairs.hpp"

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
template <ConvKind Kind>
struct Geometry : PairStep {
  Geometry(std::string_view operation, const Window& given, std::optional<int> rows = {})
      : PairStep{operation, given.checked(operation), rows} {
    check_capacity_option(operation, rows);
  }

  template <class Device>
  [[nodiscard]] Pairs<Device> pairs(const Cells<Device>& input) const {
    return find_pairs<Kind>(name, input, window, capacity);
  }

  template <class Device>
  [[nodiscard]] Pairs<Device> pairs(const Cells<Device>& input, const Cells<Device>& target) const
    requires(Kind == ConvKind::inverse)
  {
    return find_inverse_pairs(name, input, target, window);
  }
};

template <class Options>
Geometry<ConvKind::submanifold> submanifold_geometry(std::string_view name,
                                                     const Options& options) {
  return {name, Window{.kind = ConvKind::submanifold,
                       .kernel = options.kernel_size,
                       .dilation = options.dilation}};
}

template <class Options>
Geometry<ConvKind::regular> regular_geometry(std::string_view name, const Options& options) {
  return {
      name,
      {ConvKind::regular, options.kernel_size, options.stride, options.padding, options.dilation},
      options.capacity};
}

template <class Options>
Geometry<ConvKind::transposed> transposed_geometry(std::string_view name, const Options& options) {
  return {name,
          {ConvKind::transposed, options.kernel_size, options.stride, options.padding,
           options.dilation, options.output_padding},
          options.capacity};
}

}  // namespace detail

/// The pairs of a `SubMConv`, whose output is `input` itself. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> submanifold_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<SubmanifoldPairOptions<Dim>>& options = {}) {
  return detail::typed<Dim>(
      detail::submanifold_geometry("submanifold_pairs", options).pairs(detail::untyped(input)));
}

/// The pairs of a `SparseConv` or of pooling. The output has a sorted row for every cell with an
/// input in its window. Building them waits once, unless a capacity is stated.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> strided_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<StridedPairOptions<Dim>>& options) {
  return detail::typed<Dim>(
      detail::regular_geometry("strided_pairs", options).pairs(detail::untyped(input)));
}

/// The pairs of a `SparseConvTranspose`. The output has a sorted row for every cell that an input
/// reaches. Building them waits once, unless a capacity is stated.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> transposed_pairs(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<TransposedPairOptions<Dim>>& options) {
  return detail::typed<Dim>(
      detail::transposed_geometry("transposed_pairs", options).pairs(detail::untyped(input)));
}

/// The pairs of a `SparseInverseConv`, which lead from the output of `strided` back to its input.
/// Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> inverse_pairs(const IndicePairs<Dim, Device>& strided) {
  return detail::typed<Dim>(detail::undo_pairs("inverse_pairs", detail::untyped(strided)));
}

}  // namespace spvox
