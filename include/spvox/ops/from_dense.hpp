// Dense maps to sparse tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "spvox/core/dense_map.hpp"
#include "spvox/core/select.hpp"
#include "spvox/ops/feature_rows.hpp"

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

template <class T, int Dim>
struct ListedCells {
  DenseCells<T> map;
  Grid<Dim> grid;
  const std::int32_t* indices;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<T, N> load(std::int64_t row,
                                                               int channel) const {
    const T* values =
        map.first_channel(grid.template pack<std::int64_t>(indices + row * (1 + Dim)));
    Pack<T, N> run;
    for (int i = 0; i < N; ++i) run[i] = values[(channel + i) * map.step()];
    return run;
  }
};

template <class T, int Dim, class Device>
Tensor<T, 2, Device> gather_from_dense(const Sites<Dim, Device>& sites, const DenseCells<T>& map) {
  return tabulate<T>(sites.device(), sites.rows.view(), map.channels,
                     ListedCells<T, Dim>{map, sites.grid, sites.indices.data()});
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
  detail::Grid<dim> grid{static_cast<int>(map.extent(0)), 0};
  for (int axis = 0; axis < dim; ++axis) {
    grid.shape[axis] = static_cast<int>(map.extent(axes.grid + axis));
  }

  const detail::DenseCells<T> values{map.data(), channels, cells / grid.batch_size,
                                     layout == DenseLayout::channels_first};
  const Device& device = map.device();
  const auto found =
      detail::select_where("from_dense", device, cells, detail::Occupied<T>{values}, capacity);
  // A cell's position is its key, and so few cells take 32 bits.
  const detail::SortedKeys<std::uint32_t> keys{
      std::reinterpret_pointer_cast<std::uint32_t>(found.positions), found.rows};
  const auto coordinates =
      detail::coordinates_of("from_dense", detail::sites_from_keys(device, grid, keys));
  return {detail::gather_from_dense(detail::sites_of(coordinates), values), coordinates};
}

}  // namespace spvox
