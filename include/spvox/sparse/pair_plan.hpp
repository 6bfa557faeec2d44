// Builds the pairs of a whole network before its first layer runs, so that they share launches.
//
// They go into the caches where the layers look. A plan therefore changes no result, and a layer
// that it leaves out builds its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/sparse/indice_pairs.hpp"

namespace spvox::detail {

/// A submanifold layer, or a strided one, on whose outputs the next steps run.
template <int Dim>
struct PairStep {
  std::string_view name;
  Window<Dim> window;
  std::optional<int> capacity;

  [[nodiscard]] bool strided() const { return window.kind == ConvKind::regular; }
};

/// The pairs that a chain of layers needs, each once.
template <int Dim>
class PairPlan {
 public:
  /// Takes the layers in the order that they run. The plan ends at the first that goes up again, or
  /// is wide.
  void add(const PairStep<Dim>& step) {
    ended_ |= step.strided() ? step.window.wide() : step.window.kind != ConvKind::submanifold;
    if (ended_ || step.window.pointwise()) return;
    for (auto earlier = steps_.rbegin(); earlier != steps_.rend() && !earlier->strided();
         ++earlier) {
      if (earlier->window == step.window) return;
    }
    steps_.push_back(step);
  }

  [[nodiscard]] const std::vector<PairStep<Dim>>& steps() const { return steps_; }

 private:
  std::vector<PairStep<Dim>> steps_;
  bool ended_ = false;
};

/// Builds the steps, which start at `input`, and leaves them in the caches.
template <int Dim, class Device>
void build_steps(const std::shared_ptr<const CellSet<Dim, Device>>& input,
                 const std::vector<PairStep<Dim>>& steps) {
  std::vector<PairStep<Dim>> strided;
  std::ranges::copy_if(steps, std::back_inserter(strided), &PairStep<Dim>::strided);
  std::vector<CellSet<Dim, Device>> levels = reach_in_turn(*input, strided);

  std::vector<TableRequest<Dim, Device>> requests;
  const CellSet<Dim, Device>* from = input.get();
  auto level = levels.begin();
  for (const PairStep<Dim>& step : steps) {
    static_cast<void>(step.window.output_grid(step.name, from->grid));
    requests.push_back({from, step.strided() ? &*level++ : from, step.window});
    from = requests.back().output;
  }
  std::vector<PairTable<Device>> tables = build_tables(requests);

  auto cells = input;
  level = levels.begin();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CachedPairs<Dim, Device> built{share(std::move(tables[i])), nullptr};
    if (steps[i].strided()) {
      level->origin = {steps[i].window, cells, built.table};
      built.output = share(std::move(*level++));
    }
    cells->cache->find_or_build({steps[i].window, steps[i].capacity}, cells->device(),
                                [&] { return built; });
    if (built.output) cells = built.output;
  }
}

/// Waits once for each strided step that has no capacity and is not cached.
template <int Dim, class Device>
void prepare_pairs([[maybe_unused]] const PairPlan<Dim>& plan,
                   [[maybe_unused]] const Coordinates<Dim, Device>& input) {
  if constexpr (MapsCells<Device>) {
    const Device& device = input.device();
    if (!builds_pairs_together(device)) return;
    auto cells = Access::state(input);
    std::vector<PairStep<Dim>> missing;
    for (const PairStep<Dim>& step : plan.steps()) {
      const bool on_new_cells = std::ranges::any_of(missing, &PairStep<Dim>::strided);
      const auto found =
          on_new_cells ? std::nullopt : cells->cache->find({step.window, step.capacity}, device);
      if (!found) {
        missing.push_back(step);
      } else if (found->output) {
        cells = found->output;
        missing.clear();
      }
    }
    if (!missing.empty()) build_steps(cells, missing);
  }
}

}  // namespace spvox::detail
