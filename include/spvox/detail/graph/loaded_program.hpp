// A program with its constants on a device.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "spvox/detail/cells/pair_plan.hpp"
#include "spvox/detail/graph/program.hpp"
#include "spvox/detail/ops/int8_filter.hpp"
#include "spvox/network/options.hpp"

namespace spvox::detail {

/// The pairs on the way down from the input, as a built-in model announces them.
inline PairPlan plan_pairs(const Program& program,
                           const std::vector<std::optional<int>>& capacities) {
  PairPlan plan;
  int deepest = 0;
  for (const Step& step : program.steps) {
    if (!step.window || program.values[step.inputs[0]].cells != deepest) continue;
    const bool strided = step.window->kind == ConvKind::regular;
    if (!strided && step.window->kind != ConvKind::submanifold) continue;
    deepest = program.values[step.output].cells;
    plan.add({step.name, *step.window, strided ? capacities[deepest] : std::nullopt});
  }
  return plan;
}

template <class T, class Device>
struct LoadedProgram {
  using Sum = Accumulator<T>;

  Device device;
  NetworkOptions options;
  Program program;
  std::vector<std::optional<int>> capacities;  // for each of its cells
  PairPlan plan = plan_pairs(program, capacities);
  std::vector<int> shape{program.cells[0].shape.begin(), program.cells[0].shape.end()};
  std::vector<int> tensor_stride{program.cells[0].stride.begin(), program.cells[0].stride.end()};
  std::vector<Tensor<const Sum, 1, Device>> vectors{};
  std::vector<Filter> filters{};
  /// Each has the number that it would have among the `filters`.
  std::map<int, Int8Filter<Device>> int8_filters{};

  void check_input(const Grid& grid, std::int64_t channels) const {
    if (tensor_stride.empty()) {
      check_grid(grid);
    } else if (grid.stride != program.cells[0].stride) {
      fail("Network", "the input has the tensor stride ", grid.stride, " but the file takes ",
           tensor_stride, "; build its coordinates with that");
    }
    if (channels != program.values[0].channels) {
      fail("Network", "the input has ", channels, " channels but the file takes ",
           program.values[0].channels, "; give it that many");
    }
  }

  void upload_constants(const Constants& constants) {
    const auto on_device = [&](const Constants::Values& host) {
      const auto values = within_memory(
          "Network", [&] { return std::vector<Sum>(host.values.begin(), host.values.end()); },
          host.name);
      return Tensor<const Sum, 1, Device>(
          Tensor<Sum, 1, Device>(device, {std::ssize(values)}, values));
    };
    for (const auto& vector : constants.vectors) vectors.push_back(on_device(vector));
    for (const Constants::Weight& weight : constants.filters) {
      if (weight.ranges.empty()) {
        require_within_type(weight);
        const auto packed = pack_values<T, Sum>(on_device(weight), weight.shape, weight.groups);
        filters.push_back(weight_state(packed).filter);
      } else if constexpr (goes_with_int8<T>) {
        int8_filters.emplace(
            static_cast<int>(filters.size()),
            pack_int8("Network: " + weight.name, device, filter_of(weight.shape, weight.groups),
                      weight.values, weight.ranges, weight.input_range));
        filters.emplace_back();
      }
    }
  }

 private:
  void check_grid(const Grid& grid) const {
    grid.require_stated("Network");
    const Axes& own = program.cells[0].shape;
    if (grid.dimensions() != own.size()) {
      fail("Network", "the input has ", grid.dimensions(), " axes but the file's grid is ", own,
           "; give it ", own.size());
    }
    if (grid.shape != own && !options.any_shape) {
      fail("Network", "the input's grid is ", grid.shape, " but the file's is ", own,
           "; voxelize to that grid, or set .any_shape");
    }
  }

  static void require_within_type(const Constants::Weight& weight) {
    for (const float value : weight.values) {
      if (std::abs(value) < 65000 || is_finite(convert<Sum>(convert<T>(value)))) continue;
      fail("Network", "the weight ", weight.name, " holds ", value,
           ", which is beyond this feature type; use float");
    }
  }
};

}  // namespace spvox::detail
