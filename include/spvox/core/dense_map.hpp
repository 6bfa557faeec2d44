// The two layouts of a dense map, and the writing of rows into one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "spvox/core/matrix.hpp"
#include "spvox/core/sites.hpp"

namespace spvox {

enum class DenseLayout : std::uint8_t {
  /// `[batch, channels, shape...]`, as PyTorch's convolutions take it.
  channels_first,
  /// `[batch, shape..., channels]`.
  channels_last,
};

namespace detail {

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
Shape<Dim + 2> dense_shape(const Grid<Dim>& grid, std::int64_t channels, DenseLayout layout) {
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

template <class T, class U, int Dim>
struct ScatterToPlanes {
  Grid<Dim> grid;
  Rows rows;
  const std::int32_t* indices;
  Matrix<const T> features;
  U* dense;  // [batch, channels, grid...]

  // Rows vary fastest: sorted rows are neighbours in the dense map, and scattered writes cost more
  // than scattered reads.
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t channel = i / rows.capacity;
    const std::int64_t row = i % rows.capacity;
    if (row >= rows.count()) return;
    const std::int32_t* index = indices + row * (1 + Dim);
    std::int64_t offset = std::int64_t{index[0]} * features.pitch + channel;
    for (int axis = 0; axis < Dim; ++axis) offset = grid.append(offset, axis, index[1 + axis]);
    dense[offset] = convert<U>(features.data[row * features.pitch + channel]);
  }
};

/// A sink that puts each row at its cell.
template <class T, int Dim>
struct ScatterToCells {
  Grid<Dim> grid;
  const std::int32_t* indices;
  Matrix<T> dense;  // [cells, channels]

  template <class Value, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<Value, N>& run, std::int64_t row,
                                            int channel) const {
    dense.store(run, grid.template pack<std::int64_t>(indices + row * (1 + Dim)), channel);
  }
};

/// Overwrites all of `dense`, which has the `dense_shape`.
template <class T, class U, int Dim, class Device>
void write_dense(const Sites<Dim, Device>& sites, Matrix<const T> features, DenseLayout layout,
                 U* dense) {
  const Device& device = sites.device();
  const int channels = features.pitch;
  if (channels == 0) return;
  fill_bytes(device, dense, 0, sites.grid.cells() * channels * sizeof(U));

  const Rows rows = sites.rows.view();
  const std::int32_t* indices = sites.indices.data();
  if (layout == DenseLayout::channels_first) {
    for_each(device, std::int64_t{rows.capacity} * channels,
             ScatterToPlanes<T, U, Dim>{sites.grid, rows, indices, features, dense});
  } else {
    const bool aligned = reinterpret_cast<std::uintptr_t>(dense) % run_bytes == 0;
    const ScatterToCells<U, Dim> cells{sites.grid, indices, {dense, channels}};
    for_each_run<T>(device, rows, Channels{channels, aligned ? channels : 1},
                    Transfer{features, cells});
  }
}

template <class T, int Dim, class Device>
Tensor<T, Dim + 2, Device> scatter_to_dense(const Sites<Dim, Device>& sites,
                                            Matrix<const T> features, DenseLayout layout) {
  Tensor<T, Dim + 2, Device> dense(sites.device(), dense_shape(sites.grid, features.pitch, layout));
  write_dense(sites, features, layout, dense.data());
  return dense;
}

}  // namespace detail
}  // namespace spvox
