// Lays sparse tensors over one grid, with their axes dropped or stretched, and sums what meets.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "spvox/detail/cells/projection.hpp"
#include "spvox/ops/cells/merge_duplicates.hpp"

namespace spvox::detail {

/// The new grid is the first part's. Throws if a part could leave it.
inline Axes overlay_shape(std::string_view operation, int dim, std::span<const Axes> shapes,
                          std::span<const Projection> projections) {
  Axes shape = Axes::repeat(dim, 0);
  for (std::size_t part = 0; part < shapes.size(); ++part) {
    for (int axis = 0; axis < dim; ++axis) {
      const std::int64_t extent = shapes[part][projections[part].axes[axis]];
      const int scale = projections[part].scales[axis];
      if (part == 0) shape[axis] = checked_rows(operation, extent * scale, "cells on an axis");
      if ((extent - 1) * scale < shape[axis]) continue;
      fail(operation, "the grid ", shapes[part], ", stretched ", scale,
           " times, reaches beyond the first input's ", shape[axis], " cells; check the scales");
    }
  }
  return shape;
}

template <class Device>
struct OverlaidCells {
  /// Those of all parts in turn, each with its capacity.
  Tensor<std::int32_t, 2, Device> projected;
  Cells<Device> cells;
  MergedRows rows;
};

/// Waits once, unless a capacity is stated.
template <class Device>
OverlaidCells<Device> overlay_cells(std::string_view operation, const Device& device, int dim,
                                    std::span<const MapPlaces> parts,
                                    std::span<const Projection> projections,
                                    std::optional<int> capacity) {
  std::vector<Axes> shapes;
  shapes.reserve(parts.size());
  for (const MapPlaces& part : parts) shapes.push_back(part.shape);
  const auto grid = Grid::checked(operation, parts[0].batch_size,
                                  overlay_shape(operation, dim, shapes, projections));
  const auto projected = project_cells(operation, device, dim, parts, projections);
  auto [cells, merged] =
      merge_cells<Device>(operation, device, projected, grid, capacity, Strays::dropped);
  return {projected, cells, merged};
}

template <class T>
struct CountedMatrix {
  Matrix<const T> values;
  Rows rows;
};

/// The features for `overlay_cells`, added in the order of the parts and of their rows.
template <class T, class Device>
Tensor<T, 2, Device> overlay_rows(const Device& device, std::span<const CountedMatrix<T>> parts,
                                  const MergedRows& merged) {
  const int channels = parts[0].values.pitch;
  if (parts.size() == 1) return merge_rows(device, parts[0].values, merged, Merge::sum);
  std::int64_t rows = 0;
  for (const auto& part : parts) rows += part.rows.capacity;
  const auto stacked = allocate<T>(device, rows * channels);
  Matrix<T> next{stacked.get(), channels};
  for (const auto& part : parts) {
    copy_rows(device, part.rows, channels, part.values, next);
    next.data += std::int64_t{part.rows.capacity} * channels;
  }
  return merge_rows<T>(device, {stacked.get(), channels}, merged, Merge::sum);
}

template <class T, int Dim, class Device>
struct Overlaid {
  SparseTensor<T, Dim, Device> sum;
  Tensor<std::int32_t, 2, Device> projected;
};

/// The parts have one width, batch size and stream.
template <int Dim, class T, int From, class Device, std::size_t N>
Overlaid<T, Dim, Device> overlay_parts(std::string_view operation,
                                       const std::array<SparseTensor<T, From, Device>, N>& parts,
                                       const std::array<Projection, N>& projections,
                                       std::optional<int> capacity) {
  const Device& device = parts[0].device();
  Operands<Device> operands(operation, device);
  std::vector<MapPlaces> places;
  std::vector<CountedMatrix<T>> features;
  PendingChecks checks;
  for (const auto& part : parts) {
    untyped(part.coordinates())->grid.require_stated(operation);
    places.emplace_back(*untyped(part.coordinates()));
    features.push_back({operands.read("a part is", part.features()), places.back().rows});
    checks = untyped(part.coordinates()).checks.after(checks);
  }
  const auto found = overlay_cells(operation, device, Dim, places, projections, capacity);
  return {{overlay_rows<T>(device, features, found.rows), typed<Dim>(found.cells.after(checks))},
          found.projected};
}

template <int Dim, class T, int From, class Device, std::size_t N>
SparseTensor<T, Dim, Device> overlay(std::string_view operation,
                                     const std::array<SparseTensor<T, From, Device>, N>& parts,
                                     const std::array<Projection, N>& projections,
                                     std::optional<int> capacity) {
  return overlay_parts<Dim>(operation, parts, projections, capacity).sum;
}

/// Each row's gradient is that of the cell where it landed.
template <int Dim, class X, class Sum, std::size_t N>
auto overlay(std::string_view operation, const std::array<Tracked<X, Sum>, N>& parts,
             const std::array<Projection, N>& projections, std::optional<int> capacity) {
  const auto overlaid = std::apply(
      [&](const auto&... part) {
        return overlay_parts<Dim>(operation, std::array{part.value()...}, projections, capacity);
      },
      parts);
  std::vector<std::pair<decltype(trace_of(parts[0]).slot), std::int64_t>> terms;
  terms.reserve(std::size(parts));
  for (const auto& part : parts)
    terms.emplace_back(trace_of(part).slot, part.coordinates().capacity());
  using Result = decltype(overlaid.sum);
  return derive(trace_of(parts[0]).recording, overlaid.sum, true,
                [terms, cells = overlaid.sum.coordinates(), projected = overlaid.projected](
                    auto& /*playing*/, const auto& gradient) {
                  const auto all = spvox::features_at(Result(gradient, cells), projected);
                  std::int64_t first = 0;
                  for (const auto& [slot, rows] : terms) {
                    if (slot) slot->add(all.slice(first, first + rows));
                    first += rows;
                  }
                });
}

}  // namespace spvox::detail
