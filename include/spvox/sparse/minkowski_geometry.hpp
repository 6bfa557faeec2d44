// MinkowskiEngine's geometry, in which new cells and the pairs onto them are two steps.
//
// Output `u` reads input `u + offset`. On an axis of `K` taps the offsets run from `-(K - 1) / 2`
// if `K` is odd, and else from 0, times the dilation and the finer of the two tensor strides. These
// functions take any coordinates; those on a stated grid have the tensor stride 1. New cells have
// no grid. They are sorted and cached, and finding them waits once, unless a capacity is stated.
#pragma once

#include <optional>
#include <type_traits>

#include "spvox/detail/cells/offset_pairs.hpp"
#include "spvox/sparse/indice_pairs.hpp"

namespace spvox {

template <int Dim>
struct KernelOptions {
  Extents<Dim> kernel_size = 3;
  Extents<Dim> dilation = 1;
  /// Without it, the offsets of an odd axis start at 0 too.
  bool centred = true;
};

namespace detail {

template <int Dim>
Offsets offsets_of(const KernelOptions<Dim>& kernel) {
  return {kernel.kernel_size, kernel.dilation, kernel.centred};
}

}  // namespace detail

/// `floor(c / t) * t` of each cell, where `t` is `stride` times the input's tensor stride.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> floor_cells(const Coordinates<Dim, Device>& input,
                                                   const std::type_identity_t<Extents<Dim>>& stride,
                                                   std::optional<int> capacity = {}) {
  return detail::typed<Dim>(
      detail::floor_cells_as("floor_cells", detail::untyped(input), stride, capacity));
}

/// Those `c + offset` that are multiples of that `t`.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> expanded_cells(
    const Coordinates<Dim, Device>& input, const std::type_identity_t<Extents<Dim>>& stride,
    const std::type_identity_t<KernelOptions<Dim>>& kernel, std::optional<int> capacity = {}) {
  return detail::typed<Dim>(detail::spread_cells_as("expanded_cells", detail::untyped(input),
                                                    detail::offsets_of(kernel), stride, false,
                                                    capacity));
}

/// Every `c + offset`, at the input's tensor stride divided by `stride`.
template <int Dim, class Device>
[[nodiscard]] Coordinates<Dim, Device> generated_cells(
    const Coordinates<Dim, Device>& input, const std::type_identity_t<Extents<Dim>>& stride,
    const std::type_identity_t<KernelOptions<Dim>>& kernel, std::optional<int> capacity = {}) {
  return detail::typed<Dim>(detail::spread_cells_as("generated_cells", detail::untyped(input),
                                                    detail::offsets_of(kernel), stride, true,
                                                    capacity));
}

/// Each cell `u` of `target` reads the inputs at `u + offset`. Its tensor stride is the input's, or
/// a multiple of that. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> pairs_onto(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const std::type_identity_t<KernelOptions<Dim>>& kernel = {}) {
  return detail::typed<Dim>(detail::find_pairs_between("pairs_onto", detail::untyped(input),
                                                       detail::untyped(target),
                                                       detail::offsets_of(kernel), false));
}

/// Each input `c` goes to the cells of `target` at `c + offset`. The input's tensor stride is the
/// target's, or a multiple of that. Does not wait.
template <int Dim, class Device>
[[nodiscard]] IndicePairs<Dim, Device> transposed_pairs_onto(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const std::type_identity_t<KernelOptions<Dim>>& kernel = {}) {
  return detail::typed<Dim>(
      detail::find_pairs_between("transposed_pairs_onto", detail::untyped(target),
                                 detail::untyped(input), detail::offsets_of(kernel), true));
}

}  // namespace spvox
