// The outputs of several strided layers, each from those of the one before.
//
// The kernel that writes one level's cells also marks the next level's, so a level takes one
// launch. Only cells that found a row mark any, as when the layers come one by one.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/detail/cells/pair_plan.hpp"
#include "spvox/detail/cuda/pairs/cell_map.cuh"

namespace spvox::detail {

/// A strided layer whose outputs go into a map.
template <int Dim>
struct MappedLevel {
  CandidateOutputs<std::uint32_t, Dim> candidates;
  CellMapper mapper;

  /// None if the layer's grid does not suit one.
  static std::optional<MappedLevel> of(const PairStep& step, const CellSet<Cuda>& input) {
    const Grid grid = step.window.output_grid(step.name, input.grid);
    const Rows rows = input.rows.view();
    if (!suits_cell_map(input.device(), grid.key_bits(), grid.cells(), rows.capacity)) return {};
    const CandidateOutputs<std::uint32_t, Dim> reached(step.window, grid, input.indices.data());
    return MappedLevel{reached, {step.name, input.device(), grid, rows, reached.fanout()}};
  }
};

template <int Dim>
std::vector<CellSet<Cuda>> map_levels(const CellSet<Cuda>& input,
                                      const std::vector<PairStep>& steps) {
  std::vector<CellSet<Cuda>> levels;
  std::optional<MappedLevel<Dim>> level;
  for (const PairStep& step : steps) {
    const CellSet<Cuda>& from = levels.empty() ? input : levels.back();
    if (!level) {
      level = MappedLevel<Dim>::of(step, from);
      if (!level) {
        levels.push_back(reached_cells(step.name, from, step.window, step.capacity));
        continue;
      }
      level->mapper.mark(level->candidates);
    }
    levels.push_back(level->mapper.count(level->candidates, step.capacity));
    std::optional<MappedLevel<Dim>> next;
    if (levels.size() < steps.size())
      next = MappedLevel<Dim>::of(steps[levels.size()], levels.back());
    if (next) {
      level->mapper.write(levels.back(), next->mapper.marker(next->candidates));
    } else {
      level->mapper.write(levels.back());
    }
    level = std::move(next);
  }
  return levels;
}

template <std::same_as<Cuda> Gpu>
std::vector<CellSet<Gpu>> reach_in_turn(const CellSet<Gpu>& input,
                                        const std::vector<PairStep>& steps) {
  return with_fixed_axes(input.grid.dimensions(),
                         [&]<int N>() { return map_levels<N>(input, steps); });
}

}  // namespace spvox::detail
