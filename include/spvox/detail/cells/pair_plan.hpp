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

#include "spvox/detail/cells/pairs.hpp"

namespace spvox::detail {

/// A layer with a window. In a plan, the next steps run on its outputs.
struct PairStep {
  std::string_view name;
  Window window;
  std::optional<int> capacity;

  [[nodiscard]] bool strided() const { return window.kind == ConvKind::regular; }
};

/// The pairs that a chain of layers needs, each once.
class PairPlan {
 public:
  /// Takes the layers in the order that they run. The plan ends at the first that goes up again, or
  /// is wide.
  void add(const PairStep& step) {
    ended_ |= step.strided() ? step.window.wide() : step.window.kind != ConvKind::submanifold;
    if (ended_ || step.window.pointwise()) return;
    for (auto earlier = steps_.rbegin(); earlier != steps_.rend() && !earlier->strided();
         ++earlier) {
      if (earlier->window == step.window) return;
    }
    steps_.push_back(step);
  }

  [[nodiscard]] const std::vector<PairStep>& steps() const { return steps_; }

 private:
  std::vector<PairStep> steps_;
  bool ended_ = false;
};

/// Builds the steps, which start at `input`, and leaves them in the caches.
template <class Device>
void build_steps(const std::shared_ptr<const CellSet<Device>>& input,
                 const std::vector<PairStep>& steps) {
  std::vector<PairStep> strided;
  std::ranges::copy_if(steps, std::back_inserter(strided), &PairStep::strided);
  std::vector<CellSet<Device>> levels = reach_in_turn(*input, strided);

  std::vector<TableRequest<Device>> requests;
  const CellSet<Device>* from = input.get();
  auto level = levels.begin();
  for (const PairStep& step : steps) {
    static_cast<void>(step.window.output_grid(step.name, from->grid));
    requests.push_back({from, step.strided() ? &*level++ : from, step.window});
    from = requests.back().output;
  }
  std::vector<PairTable<Device>> tables = build_tables(requests);

  auto cells = input;
  level = levels.begin();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CachedPairs<Device> built{share(std::move(tables[i])), nullptr};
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
template <class Device>
void prepare_pairs([[maybe_unused]] const PairPlan& plan,
                   [[maybe_unused]] const Cells<Device>& input) {
  if constexpr (MapsCells<Device>) {
    const Device& device = input.device();
    if (!builds_pairs_together(device)) return;
    auto cells = input.merged().set;
    std::vector<PairStep> missing;
    for (const PairStep& step : plan.steps()) {
      const bool on_new_cells = std::ranges::any_of(missing, &PairStep::strided);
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
