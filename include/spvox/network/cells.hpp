// Coordinates of any dimension behind one interface, so that the steps on features need none.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/network/program.hpp"
#include "spvox/ops/global_pooling.hpp"
#include "spvox/sparse/pair_plan.hpp"

namespace spvox::detail {

template <class Device>
class AnyCells {
 public:
  using Shared = std::shared_ptr<const AnyCells>;

  struct Route {
    Shared output;
    PairedRows<Device> rows;
  };

  AnyCells(const MapPlaces& where, Tensor<const std::int32_t, 2, Device> rows,
           std::shared_ptr<const void> set, PendingChecks own)
      : places(where), indices(std::move(rows)), cell_set(std::move(set)), checks(std::move(own)) {}
  AnyCells(const AnyCells&) = delete;
  AnyCells& operator=(const AnyCells&) = delete;
  virtual ~AnyCells() = default;

  MapPlaces places;
  Tensor<const std::int32_t, 2, Device> indices;
  /// A `CellSet` of `places.dim` dimensions.
  std::shared_ptr<const void> cell_set;
  /// Those of the step that found them, and no earlier ones.
  PendingChecks checks;

  template <int Dim>
  [[nodiscard]] Coordinates<Dim, Device> coordinates(const PendingChecks& pending = {}) const {
    return Access::make<Coordinates<Dim, Device>>(
        std::static_pointer_cast<const CellSet<Dim, Device>>(cell_set), pending);
  }

  /// The pairs of a step with a window. Only an inverse one has a `target`.
  [[nodiscard]] virtual Route route(const Step& step, const AnyCells* target,
                                    std::optional<int> capacity) const = 0;
  [[nodiscard]] virtual OwnedSegments samples(std::string_view operation) const = 0;
  /// These cells are the first of the `parts`.
  [[nodiscard]] virtual std::pair<Shared, MergedRows> overlay(
      const Step& step, int dim, std::span<const MapPlaces> parts,
      std::optional<int> capacity) const = 0;
};

template <int Dim, class Device>
class CellsOf final : public AnyCells<Device> {
  using Base = AnyCells<Device>;

 public:
  explicit CellsOf(const Coordinates<Dim, Device>& cells)
      : Base(MapPlaces(cell_set_of(cells)), cells.indices(), Access::state(cells),
             Access::checks(cells)) {}

  [[nodiscard]] typename Base::Route route(const Step& step, const Base* target,
                                           std::optional<int> capacity) const override {
    const auto pairs =
        find(step.name, step.window.value().checked<Dim>(step.name), target, capacity);
    const Taps taps = step.operation == Operation::pool ? Taps::alike : Taps::weighted;
    return {std::make_shared<CellsOf>(pairs.output()),
            paired_rows(step.name, this->indices.device(), Access::state(pairs), taps)};
  }

  [[nodiscard]] OwnedSegments samples(std::string_view operation) const override {
    return segments_of_samples(operation, cell_set_of(this->template coordinates<Dim>()));
  }

  [[nodiscard]] std::pair<typename Base::Shared, MergedRows> overlay(
      const Step& step, int dim, std::span<const MapPlaces> parts,
      std::optional<int> capacity) const override {
    return with_dimension<Dim>(dim, [&]<int Out>(std::integral_constant<int, Out>) {
      const auto found =
          overlay_cells<Out>(step.name, this->indices.device(), parts, step.projections, capacity);
      return std::pair<typename Base::Shared, MergedRows>(
          std::make_shared<CellsOf<Out, Device>>(found.cells), found.rows);
    });
  }

 private:
  [[nodiscard]] IndicePairs<Dim, Device> find(std::string_view name, const Window<Dim>& window,
                                              const Base* target,
                                              std::optional<int> capacity) const {
    const auto input = this->template coordinates<Dim>();
    switch (window.kind) {
      case ConvKind::submanifold:
        return find_pairs<ConvKind::submanifold>(name, input, window, std::nullopt);
      case ConvKind::regular: return find_pairs<ConvKind::regular>(name, input, window, capacity);
      case ConvKind::transposed:
        return find_pairs<ConvKind::transposed>(name, input, window, capacity);
      default: return find_inverse_pairs(name, input, target->template coordinates<Dim>(), window);
    }
  }
};

/// The pairs on the way down from the input, as a built-in model announces them.
inline PairPlan<3> plan_pairs(const Program& program,
                              const std::vector<std::optional<int>>& capacities) {
  PairPlan<3> plan;
  int deepest = 0;
  for (const Step& step : program.steps) {
    if (!step.window || program.values[step.inputs[0]].cells != deepest) continue;
    const Window<3> window = step.window.value().checked<3>(step.name);
    const bool strided = window.kind == ConvKind::regular;
    if (!strided && window.kind != ConvKind::submanifold) continue;
    deepest = program.values[step.output].cells;
    plan.add({step.name, window, strided ? capacities[deepest] : std::nullopt});
  }
  return plan;
}

}  // namespace spvox::detail
