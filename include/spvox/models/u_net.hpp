// What the U-Nets share. The stage at a level halves the resolution, or doubles it and takes in the
// skipped channels.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "spvox/models/parts.hpp"
#include "spvox/ops/rows/combine.hpp"

namespace spvox::detail {

template <template <int> class Down, template <int> class Up, class T, class Device>
struct UNet {
  template <template <int> class OptionsFor>
  struct Stage {
    Unit<OptionsFor, T, Device> resample;
    std::vector<ResidualBlock<T, Device>> blocks{};

    template <class Visit>
    void for_each_member(Visit& visit) {
      resample.for_each_member(visit);
      for (auto& block : blocks) block.for_each_member(visit);
    }
  };

  std::vector<Unit<SubMConvOptions, T, Device>> stem;
  std::vector<Stage<Down>> encoder;
  std::vector<Stage<Up>> decoder;

  template <class Observe, class Sparse>
  Sparse run(std::string_view model, Observe& observe, Sparse x) const {
    require_unmoved(model, !stem.empty());
    for (const auto& unit : stem) x = unit.run(observe, x);
    std::vector<Sparse> skips;
    for (const auto& [down, blocks] : encoder) {
      skips.push_back(x);
      x = down.run(observe, x);
      for (const auto& block : blocks) x = block.run(observe, x);
    }
    for (const auto& [up, blocks] : decoder) {
      x = up.run(observe, x, Fused<Sparse>{.activation = ReLU{}}, skips.back().coordinates());
      x = concatenate(x, skips.back());
      skips.pop_back();
      for (const auto& block : blocks) x = block.run(observe, x);
    }
    return x;
  }

  template <class Visit>
  void for_each_member(std::string_view model, Visit& visit) {
    require_unmoved(model, !stem.empty());
    for (auto& unit : stem) unit.for_each_member(visit);
    for (auto& stage : encoder) stage.for_each_member(visit);
    for (auto& stage : decoder) stage.for_each_member(visit);
  }
};

template <class Options>
const Options& checked_u_net(std::string_view model, const Options& options) {
  const std::size_t stages = options.channels.size();
  if (stages == 0 || stages % 2 != 0 || options.blocks.size() != stages) {
    fail(model, "channels and blocks need a value for each stage down and as many up, got ",
         options.channels, " and ", options.blocks);
  }
  if (!options.capacities.empty() && options.capacities.size() != stages / 2) {
    fail(model, "capacities must be empty or have one for each of the ", stages / 2,
         " strided layers, got ", options.capacities);
  }
  for (const int count : options.blocks) require_at_least(model, "blocks", count, 1);
  for (const int width : options.channels) checked_channels(model, "channels", width);
  checked_channels(model, "base_channels", options.base_channels);
  require_at_least(model, "classes", options.classes, 0);
  return options;  // NOLINT(bugprone-return-const-ref-from-parameter): it is copied at once
}

}  // namespace spvox::detail
