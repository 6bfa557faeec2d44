// The outputs of several strided layers, each from those of the one before.
//
// The kernel that writes one level's cells also marks the next level's, so a level takes one
// launch. Only cells that found a row mark any, as when the layers come one by one.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "spvox/cuda/pairs/cell_map.cuh"
#include "spvox/sparse/pair_plan.hpp"

namespace spvox::detail {

/// A strided layer whose outputs go into a map.
template <int Dim>
struct MappedLevel {
  CandidateOutputs<std::uint32_t, Dim> candidates;
  CellMapper<Dim> mapper;

  /// None if the layer's grid does not suit one.
  static std::optional<MappedLevel> of(const PairStep<Dim>& step, const CellSet<Dim, Cuda>& input) {
    const Grid<Dim> grid = step.window.output_grid(step.name, input.grid);
    const Rows rows = input.rows.view();
    if (!suits_cell_map(input.device(), grid.key_bits(), grid.cells(), rows.capacity)) return {};
    const CandidateOutputs<std::uint32_t, Dim> reached(step.window, grid, input.indices.data());
    return MappedLevel{reached, {step.name, input.device(), grid, rows, reached.fanout()}};
  }
};

template <int Dim>
std::vector<CellSet<Dim, Cuda>> reach_in_turn(const CellSet<Dim, Cuda>& input,
                                              const std::vector<PairStep<Dim>>& steps) {
  std::vector<CellSet<Dim, Cuda>> levels;
  std::optional<MappedLevel<Dim>> level;
  for (const PairStep<Dim>& step : steps) {
    const CellSet<Dim, Cuda>& from = levels.empty() ? input : levels.back();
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

}  // namespace spvox::detail
