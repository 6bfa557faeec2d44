// Linear interpolation on every axis, from cells to points, and splatting, its transpose.
//
// Positions are as quantize.hpp has them, in the finest cells. A cell's value sits at its index,
// the weights span one tensor stride, and a corner that is not active counts as zero.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "spvox/ops/cells/merge_duplicates.hpp"
#include "spvox/ops/points/quantize.hpp"

namespace spvox {
namespace detail {

/// The cells around each point, last axis fastest, and their weights. Those of a point that is no
/// cell are outside.
template <class Real>
struct FindCorners {
  Matrix<const Real> positions;
  Axes stride;
  std::int32_t* cells;  // [points, 2^dim, 1 + dim]
  double* weights;      // [points, 2^dim]

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const int dim = positions.pitch - 1;
    const Real* position = positions.data + (i >> dim) * positions.pitch;
    std::int32_t* cell = cells + i * positions.pitch;
    bool inside = is_cell(position[0]) && position[0] >= 0;
    double weight = 1;
    for (int axis = 0; axis < max_dimensions; ++axis) {
      if (axis >= dim) continue;
      const double along = position[1 + axis] / static_cast<double>(stride[axis]);
      const double corner = ::floor(along) + static_cast<double>(i >> (dim - 1 - axis) & 1);
      inside &= is_cell(corner * stride[axis]);
      cell[1 + axis] = inside ? static_cast<std::int32_t>(corner * stride[axis]) : 0;
      weight *= 1 - ::fabs(along - corner);
    }
    cell[0] = inside ? static_cast<std::int32_t>(position[0]) : -1;
    weights[i] = inside ? weight : 0;
  }
};

/// Each of `points` has 2^`dim` corners, each with a row, or -1, and a weight.
struct CornerRows {
  int dim;
  int points;
  const std::int32_t* rows;
  const double* weights;
};

/// A reader with a row for each corner: its weight times a row of `table`. That is its own cell's,
/// or with no `rows` its point's.
template <class T>
struct WeightedCorners {
  using Sum = Accumulator<T>;

  Matrix<const T> table;
  const std::int32_t* rows;
  const double* weights;
  int dim;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t corner,
                                                                 int channel) const {
    const std::int64_t row = rows ? rows[corner] : corner >> dim;
    if (row < 0) return {};
    auto values = load_as<Sum, N>(table, row, channel);
    for (int i = 0; i < N; ++i) values[i] *= static_cast<Sum>(weights[corner]);
    return values;
  }
};

/// The corners of each point, or with `starts` those of each cell.
struct CornerSpans {
  const std::int32_t* starts;
  int dim;

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int row) const {
    return starts ? Span{starts[row], starts[row + 1], 1} : Span{row << dim, (row + 1) << dim, 1};
  }
};

template <class T, class Device>
void blend_corners(const Device& device, const CornerRows& corners, Matrix<const T> values,
                   bool to_cells, const Tensor<T, 2, Device>& result) {
  const auto count = static_cast<int>(result.extent(0));
  OwnedSegments by_cell{};
  if (to_cells)
    by_cell = segments_of_indices(device, corners.rows, corners.points << corners.dim, count);
  const ReducedSpans<WeightedCorners<T>, Summing<Accumulator<T>>, CornerSpans> sums{
      {values, to_cells ? nullptr : corners.rows, corners.weights, corners.dim},
      by_cell.order,
      {},
      {by_cell.starts, corners.dim}};
  write_rows(device, {count}, values.pitch, sums, Matrix<T>{result.data(), values.pitch});
}

template <class Device>
struct Corners {
  int dim;
  int points;
  Tensor<std::int32_t, 2, Device> cells;
  Tensor<double, 1, Device> weights;

  template <class U>
  Corners(Operands<Device>& operands, const Tensor<U, 2, Device>& positions, const Axes& stride)
      : Corners(operands.device(), read_positions(operands, positions, stride.size()),
                positions.extent(0), stride) {}

  [[nodiscard]] int count() const { return points << dim; }

  /// From the `values` of the `known` cells to the points, or from theirs `to_cells`.
  template <class T>
  [[nodiscard]] Tensor<T, 2, Device> blend(const Cells<Device>& known, Matrix<const T> values,
                                           bool to_cells) const {
    const Device& device = cells.device();
    const auto rows = search_cells(device, known.distinct("interpolate"), cells.data(), {count()});
    Tensor<T, 2, Device> result(device, {to_cells ? known.rows().capacity : points, values.pitch});
    blend_corners(device, CornerRows{dim, points, rows.data(), weights.data()}, values, to_cells,
                  result);
    return result;
  }

 private:
  Corners(const Device& device, Matrix<const float> positions, std::int64_t size,
          const Axes& stride)
      : dim(stride.size()),
        points(static_cast<int>(size)),
        cells(device, {count(), 1 + dim}),
        weights(device, {count()}) {
    run_each(device, count(), FindCorners<float>{positions, stride, cells.data(), weights.data()});
  }
};

inline void require_point_rows(std::string_view operation, std::int64_t points, std::int64_t rows) {
  if (rows != points) fail(operation, "each of the ", points, " points needs one row, got ", rows);
}

}  // namespace detail

/// `[points, channels]`. A point that is not finite gets zeros. Does not wait.
template <class T, int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<T, 2, Device> interpolate(const SparseTensor<T, Dim, Device>& x,
                                               const Tensor<U, 2, Other>& positions) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("interpolate", x);
    const detail::Corners<Device> corners(operands, positions, x.coordinates().tensor_stride());
    return corners.blend(detail::untyped(x.coordinates()), operands.input, false);
  }
}

/// That of the tensor on `coordinates`. Positions get no gradient.
template <int Dim, class Device, class U, class Other, class V, class Third>
[[nodiscard]] Tensor<std::remove_const_t<V>, 2, Device> interpolate_backward(
    const Coordinates<Dim, Device>& coordinates, const Tensor<U, 2, Other>& positions,
    const Tensor<V, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    detail::Operands<Device> operands("interpolate", coordinates.device());
    const auto values =
        detail::read_gradient(operands, gradient, {positions.extent(0), gradient.extent(1)});
    const detail::Corners<Device> corners(operands, positions, coordinates.tensor_stride());
    return corners.blend(detail::untyped(coordinates), values, true);
  }
}

/// Spreads each point's features over all its corners, which come out sorted. The gradient is
/// `interpolate`. Waits four times, and throws `InvalidArgument` as `quantize` does.
template <int Dim, class V, class Device, class U, class Other>
[[nodiscard]] SparseTensor<std::remove_const_t<V>, Dim, Device> splat(
    const Tensor<V, 2, Device>& features, const Tensor<U, 2, Other>& positions,
    const NoGrid<Dim>& options = {}) {
  if constexpr (detail::require_same_device<Device, Other>) {
    constexpr std::string_view name = "splat";
    const Device& device = features.device();
    detail::RowOperands operands(name, features);
    detail::require_point_rows(name, positions.extent(0), features.extent(0));
    detail::require_at_least(name, "tensor_stride", std::ranges::min(options.tensor_stride), 1);
    detail::floor_positions(name, device, detail::read_positions(operands, positions, Dim),
                            positions.extent(0), 1);
    const detail::Corners<Device> corners(operands, positions, options.tensor_stride);
    const auto grid =
        detail::fit_grid<Device>(name, corners.cells, options.tensor_stride, options.batch_size);
    const auto cells =
        detail::merge_cells<Device>(name, device, corners.cells, grid, {}, detail::Strays::rejected)
            .first;
    return {corners.blend(cells, operands.input, true), detail::typed<Dim>(cells)};
  }
}

template <class X, class Sum, class Positions>
[[nodiscard]] auto interpolate(const Tracked<X, Sum>& x, const Positions& positions) {
  return detail::derive_from(x, spvox::interpolate(x.value(), positions),
                             [cells = x.coordinates(), positions](const auto& gradient) {
                               return interpolate_backward(cells, positions, gradient);
                             });
}

template <int Dim, class X, class Sum, class Positions>
[[nodiscard]] auto splat(const Tracked<X, Sum>& features, const Positions& positions,
                         const NoGrid<Dim>& options = {}) {
  using Result = SparseTensor<typename X::value_type, Dim, typename X::device_type>;
  const Result y = spvox::splat(features.value(), positions, options);
  return detail::derive_from(features, y,
                             [cells = y.coordinates(), positions](const auto& gradient) {
                               return spvox::interpolate(Result(gradient, cells), positions);
                             });
}

}  // namespace spvox
