// Writes rows into a dense map.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/sparse/dense_layout.hpp"

namespace spvox::detail {

/// The axis of a dense map that is the first of its grid, and the one that holds the channels.
template <int Dim>
struct DenseAxes {
  int grid;
  int channels;

  explicit DenseAxes(DenseLayout layout)
      : grid(layout == DenseLayout::channels_first ? 2 : 1),
        channels(layout == DenseLayout::channels_first ? 1 : Dim + 1) {}
};

template <int Dim>
Shape<Dim + 2> dense_shape(const Grid& grid, std::int64_t channels, DenseLayout layout) {
  const DenseAxes<Dim> axes(layout);
  Shape<Dim + 2> shape{grid.batch_size};
  shape[axes.channels] = channels;
  for (int axis = 0; axis < Dim; ++axis) shape[axes.grid + axis] = grid.shape[axis];
  return shape;
}

inline void require_map_shape(std::string_view operation, std::span<const std::int64_t> shape,
                              std::span<const std::int64_t> expected) {
  if (std::ranges::equal(shape, expected)) return;
  fail(operation, "the map must have the shape ", expected, ", got ", shape);
}

/// Where the rows of a `CellSet` lie in a dense map.
struct MapPlaces {
  Rows rows;
  const std::int32_t* indices;  // [rows, 1 + shape.size()]
  int batch_size;
  Axes shape;

  template <class Device>
  explicit MapPlaces(const CellSet<Device>& cells)
      : rows(cells.rows.view()),
        indices(cells.indices.data()),
        batch_size(cells.grid.batch_size),
        shape(cells.grid.shape) {}

  /// The offset of a row's cell in `[batch, shape...]`.
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE std::int64_t offset(std::int64_t row) const {
    const std::int32_t* index = indices + row * (1 + shape.size());
    std::int64_t place = index[0];
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis < shape.size()) place = place * shape[axis] + index[1 + axis];
    }
    return place;
  }

  /// That of an axis of `[batch, channels, shape...]`.
  [[nodiscard]] std::int64_t extent(int axis, int channels) const {
    return axis == 0 ? batch_size : axis == 1 ? channels : shape[axis - 2];
  }
};

template <class T, class U>
struct ScatterToPlanes {
  MapPlaces places;
  Matrix<const T> features;
  U* dense;
  std::int64_t strides[2 + max_dimensions]{};  // of the batch, the channels and each axis

  // Rows vary fastest: sorted rows are neighbours in the dense map, and scattered writes cost more
  // than scattered reads.
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t channel = i / places.rows.capacity;
    const std::int64_t row = i % places.rows.capacity;
    if (row >= places.rows.count()) return;
    const std::int32_t* index = places.indices + row * (1 + places.shape.size());
    std::int64_t offset = index[0] * strides[0] + channel * strides[1];
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis < places.shape.size()) offset += index[1 + axis] * strides[2 + axis];
    }
    dense[offset] = convert<U>(features.data[row * features.pitch + channel]);
  }
};

/// Overwrites all of `dense`, which has the axes of `[batch, channels, shape...]` in this `order`.
template <class T, class U, class Device>
void write_planes(const Device& device, const MapPlaces& places, Matrix<const T> features,
                  std::span<const int> order, U* dense) {
  ScatterToPlanes<T, U> scatter{places, features, dense};
  std::int64_t size = 1;
  for (std::size_t i = order.size(); i-- > 0;)
    scatter.strides[order[i]] = std::exchange(size, size * places.extent(order[i], features.pitch));
  fill_bytes(device, dense, 0, size * sizeof(U));
  for_each(device, std::int64_t{places.rows.capacity} * features.pitch, scatter);
}

/// A writer that puts each row at its cell.
template <class T>
struct ScatterToCells {
  MapPlaces places;
  Matrix<T> dense;  // [cells, channels]

  template <class Value, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<Value, N>& run, std::int64_t row,
                                            int channel) const {
    dense.store(run, places.offset(row), channel);
  }
};

/// Overwrites all of `dense`, which has the `dense_shape`.
template <class T, class U, class Device>
void write_dense(const Device& device, const MapPlaces& places, Matrix<const T> features,
                 DenseLayout layout, U* dense) {
  const int channels = features.pitch;
  if (channels == 0) return;
  if (layout == DenseLayout::channels_first) {
    constexpr int unchanged[] = {0, 1, 2, 3, 4, 5};
    return write_planes(device, places, features,
                        std::span(unchanged).first(2 + places.shape.size()), dense);
  }
  fill_bytes(device, dense, 0, places.batch_size * places.shape.volume() * channels * sizeof(U));
  const bool aligned = reinterpret_cast<std::uintptr_t>(dense) % run_bytes == 0;
  for_each_run<T>(device, places.rows, Channels{channels, aligned ? channels : 1},
                  Transfer{features, ScatterToCells<U>{places, {dense, channels}}});
}

template <int Dim, class T, class Device>
Tensor<T, Dim + 2, Device> scatter_to_dense(const CellSet<Device>& cells, Matrix<const T> features,
                                            DenseLayout layout) {
  Tensor<T, Dim + 2, Device> dense(cells.device(),
                                   dense_shape<Dim>(cells.grid, features.pitch, layout));
  write_dense(cells.device(), MapPlaces(cells), features, layout, dense.data());
  return dense;
}

}  // namespace spvox::detail
