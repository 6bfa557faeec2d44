// The gradients of the operations that only move values. `add` needs no function: both terms have
// the gradient of the sum.
#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <type_traits>

#include "spvox/backward/gradient.hpp"
#include "spvox/ops/find_rows.hpp"
#include "spvox/ops/from_dense.hpp"

namespace spvox {
namespace detail {

/// The rows of `gradient`, which is on `output`, at the cells of `input`.
template <int Dim, class Device, class U, class Other>
Tensor<std::remove_const_t<U>, 2, Device> carry_back(std::string_view operation,
                                                     const Coordinates<Dim, Device>& input,
                                                     const Coordinates<Dim, Device>& output,
                                                     const Tensor<U, 2, Other>& gradient) {
  if constexpr (require_same_device<Device, Other>) {
    using T = std::remove_const_t<U>;
    const Device& device = input.device();
    Operands<Device> operands(operation, device);
    operands.add("the output is", output.device());
    const auto values = read_gradient(operands, gradient, {output.capacity(), gradient.extent(1)});
    const auto found =
        search_sites(device, sites_of(output), input.indices().data(), rows_of(input));
    return tabulate<T>(device, rows_of(input), values.pitch,
                       Gathered<T>{values, rows_of(output), found.data()});
  }
}

}  // namespace detail

/// That of the part which has `channels` from `first_channel` on.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> concatenate_backward(
    int first_channel, int channels, const Tensor<U, 2, Device>& gradient) {
  using T = std::remove_const_t<U>;
  const detail::RowOperands operands("concatenate", gradient);
  const int width = operands.input.pitch;
  if (first_channel < 0 || channels < 0 || channels > width - first_channel) {
    detail::fail("concatenate", channels, " channels from ", first_channel,
                 " on are not within the gradient's ", width);
  }
  if (gradient.size() == 0) return {gradient.device(), {gradient.extent(0), channels}};
  const int granule = std::gcd(std::gcd(first_channel, channels), width);
  return detail::tabulate<T>(gradient.device(), operands.rows, {channels, granule},
                             detail::Matrix<const T>{operands.input.data + first_channel, width});
}

/// That of the term on `input`, for a sum on `output`.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> add_union_backward(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& output,
    const Tensor<U, 2, Other>& gradient) {
  return detail::carry_back("add_union", input, output, gradient);
}

/// Dropped rows get zeros.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> prune_backward(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& output,
    const Tensor<U, 2, Other>& gradient) {
  return detail::carry_back("prune", input, output, gradient);
}

/// For `SparseTensor::dense`. That of `birds_eye_view` is this, after a reshape.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> dense_backward(
    const Coordinates<Dim, Device>& input, DenseLayout layout,
    const Tensor<U, Dim + 2, Other>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    const auto& sites = detail::sites_of(input);
    const int channels = detail::checked_channels(
        "dense", "channels", gradient.extent(detail::DenseAxes<Dim>(layout).channels));
    detail::Operands<Device> operands("dense", input.device());
    operands.add("the gradient is", gradient.device());
    detail::require_gradient_shape(operands, gradient,
                                   detail::dense_shape(sites.grid, channels, layout));
    return detail::gather_from_dense<std::remove_const_t<U>>(
        sites, {gradient.data(), channels, detail::volume(input.shape()),
                layout == DenseLayout::channels_first});
  }
}

/// Inactive cells get zeros.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, Dim + 2, Device> from_dense_backward(
    const Coordinates<Dim, Device>& output, DenseLayout layout,
    const Tensor<U, 2, Other>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::Operands<Device> operands("from_dense", output.device());
    const auto values =
        detail::read_gradient(operands, gradient, {output.capacity(), gradient.extent(1)});
    return detail::scatter_to_dense(detail::sites_of(output), values, layout);
  }
}

}  // namespace spvox
