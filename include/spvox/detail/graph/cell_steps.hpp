// The cells and the pairs that the steps of a program find.
#pragma once

#include <optional>
#include <string_view>

#include "spvox/detail/graph/program.hpp"
#include "spvox/ops/cells/add_union.hpp"

namespace spvox::detail {

/// For a step with a window or a kernel.
template <class Device>
Pairs<Device> pairs_of_step(const Step& step, const Cells<Device>& input,
                            const std::optional<Cells<Device>>& target,
                            std::optional<int> capacity) {
  if (!target) return find_any_pairs(step.name, input, step.window.value(), capacity);
  if (step.kernel) return step.kernel->pairs(input, *target);
  return find_inverse_pairs(step.name, input, *target, step.window.value());
}

/// One at position 0 for each sample that has any.
template <class Device>
Cells<Device> cells_of_samples(std::string_view operation, const Cells<Device>& input,
                               std::optional<int> capacity) {
  const int dim = input->grid.dimensions();
  const MapPlaces places(*input);
  const Projection to_zero{.scales = {}};
  const Grid grid = CellRange(dim).grid(operation, input->grid.batch_size, Axes::repeat(dim, 1));
  const auto zeros = project_cells(operation, input.device(), dim, {&places, 1}, {&to_zero, 1});
  return merge_cells<Device>(operation, input.device(), zeros, grid, capacity, Strays::dropped)
      .first;
}

/// For a step that makes signed cells. Only a union reads the `other`.
template <class Device>
Cells<Device> cells_of_step(const Step& step, const Cells<Device>& input,
                            const Cells<Device>& other, std::optional<int> capacity) {
  if (step.operation == Operation::unite_cells) return unite(step.name, input, other, capacity);
  if (!step.kernel) return cells_of_samples(step.name, input, capacity);
  const MinkowskiGeometry& kernel = *step.kernel;
  if (kernel.landing == Landing::floor)
    return floor_cells_as(step.name, input, kernel.window.stride, capacity);
  return spread_cells_as(step.name, input, kernel.offsets, kernel.window.stride,
                         kernel.landing == Landing::generated, capacity);
}

}  // namespace spvox::detail
