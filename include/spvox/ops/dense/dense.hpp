// Dense maps to sparse tensors, and the gradients of both directions.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "spvox/detail/cells/dense_map.hpp"
#include "spvox/detail/kernel/select.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

/// A dense map of either layout, addressed by a cell's key.
template <class T>
struct DenseCells {
  const T* values;
  int channels;
  std::int64_t volume;  // of one sample's grid
  bool channels_first;

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE const T* first_channel(std::int64_t key) const {
    const std::int64_t within = channels_first ? key % volume : 0;
    return values + (key - within) * channels + within;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE std::int64_t step() const {
    return channels_first ? volume : 1;
  }
};

template <class T>
struct Occupied {
  DenseCells<T> map;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t key) const {
    const T* values = map.first_channel(key);
    for (int channel = 0; channel < map.channels; ++channel) {
      if (convert<Accumulator<T>>(values[channel * map.step()]) != 0) return true;
    }
    return false;
  }
};

template <class T, class Device>
Selection select_occupied(const Device& device, const DenseCells<T>& map, int cells,
                          std::optional<int> capacity) {
  return select_where("from_dense", device, cells, Occupied<T>{map}, capacity);
}

template <class T>
struct ListedCells {
  DenseCells<T> map;
  MapPlaces places;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<T, N> load(std::int64_t row,
                                                               int channel) const {
    const T* values = map.first_channel(places.offset(row));
    Pack<T, N> run;
    for (int i = 0; i < N; ++i) run[i] = values[(channel + i) * map.step()];
    return run;
  }
};

template <class T, class Device>
Tensor<T, 2, Device> gather_from_dense(const Device& device, const MapPlaces& places,
                                       const DenseCells<T>& map) {
  return tabulate<T>(device, places.rows, map.channels, ListedCells<T>{map, places});
}

}  // namespace detail

/// A sorted row for each cell of `map` in which some channel is not zero. Waits once, unless a
/// capacity is stated.
template <class U, int Rank, class Device>
[[nodiscard]] SparseTensor<std::remove_const_t<U>, Rank - 2, Device> from_dense(
    const Tensor<U, Rank, Device>& map, DenseLayout layout, std::optional<int> capacity = {}) {
  using T = std::remove_const_t<U>;
  constexpr int dim = Rank - 2;
  detail::check_capacity_option("from_dense", capacity);
  const detail::DenseAxes<dim> axes(layout);
  const int channels =
      detail::checked_channels("from_dense", "channels", map.extent(axes.channels));
  if (map.size() == 0) {
    detail::fail("from_dense", "the map needs a cell and a sample, got the shape ", map.shape());
  }
  const int cells = detail::checked_rows("from_dense", map.size() / channels, "cells");
  detail::Grid grid{static_cast<int>(map.extent(0)), detail::Axes::repeat(dim, 0)};
  for (int axis = 0; axis < dim; ++axis) {
    grid.shape[axis] = static_cast<int>(map.extent(axes.grid + axis));
  }

  const detail::DenseCells<T> values{map.data(), channels, cells / grid.batch_size,
                                     layout == DenseLayout::channels_first};
  const Device& device = map.device();
  const auto found = detail::select_occupied(device, values, cells, capacity);
  // A cell's position is its key, and so few cells take 32 bits.
  const detail::SortedKeys<std::uint32_t> keys{
      std::reinterpret_pointer_cast<std::uint32_t>(found.positions), found.rows};
  const auto listed =
      detail::found_cells("from_dense", detail::cells_from_keys(device, grid, keys));
  return {detail::gather_from_dense(device, detail::MapPlaces(*listed), values),
          detail::typed<dim>(listed)};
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
    return detail::scatter_to_dense<Dim>(detail::untyped(output).distinct("from_dense"), values,
                                         layout);
  }
}

template <class X, class Sum>
[[nodiscard]] auto from_dense(const Tracked<X, Sum>& map, DenseLayout layout,
                              std::optional<int> capacity = {}) {
  const auto y = spvox::from_dense(map.value(), layout, capacity);
  return detail::derive_from(map, y, [output = y.coordinates(), layout](const auto& gradient) {
    return from_dense_backward(output, layout, gradient);
  });
}

/// For `SparseTensor::dense`.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> dense_backward(
    const Coordinates<Dim, Device>& input, DenseLayout layout,
    const Tensor<U, Dim + 2, Other>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    const auto& cells = *detail::untyped(input);
    const int channels = detail::checked_channels(
        "dense", "channels", gradient.extent(detail::DenseAxes<Dim>(layout).channels));
    detail::Operands<Device> operands("dense", input.device());
    operands.add("the gradient is", gradient.device());
    detail::require_gradient_shape(operands, gradient,
                                   detail::dense_shape<Dim>(cells.grid, channels, layout));
    return detail::gather_from_dense<std::remove_const_t<U>>(
        input.device(), detail::MapPlaces(cells),
        {gradient.data(), channels, cells.grid.shape.volume(),
         layout == DenseLayout::channels_first});
  }
}

}  // namespace spvox
