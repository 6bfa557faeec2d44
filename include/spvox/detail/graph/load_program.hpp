// From a model to a program on a device.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/graph/loaded_program.hpp"
#include "spvox/detail/graph/read_program.hpp"
#include "spvox/detail/graph/rescale.hpp"

namespace spvox::detail {

inline std::vector<std::optional<int>> capacities_for(const Program& program,
                                                      const NetworkOptions& options) {
  std::vector<std::optional<int>> capacities(program.cells.size());
  for (const auto& [node, capacity] : options.capacities) {
    check_capacity_option("Network", capacity);
    const auto finder = program.finders.find(node);
    if (finder == program.finders.end()) {
      std::vector<std::string> names;
      names.reserve(program.finders.size());
      for (const auto& [name, cells] : program.finders) names.push_back(name);
      fail("Network", "no node '", node, "' finds rows; give capacities to ", names);
    }
    capacities[finder->second] = std::max(capacities[finder->second].value_or(0), capacity);
  }
  for (std::size_t i = 0; i < capacities.size() && options.bounded; ++i) {
    if (!capacities[i]) capacities[i] = program.cells[i].bound;
  }
  return capacities;
}

template <class T, class Device>
std::shared_ptr<const LoadedProgram<T, Device>> load_program(const Device& device,
                                                             const InputFile& file,
                                                             const OnnxModel& model,
                                                             const NetworkOptions& options) {
  if (options.int8 && !goes_with_int8<T>)
    fail("Network", "int8 runs beside float or Half features; use one of those");
  auto [program, constants] = read_program(file, model, options.int8);
  rescale_filters<T>(program, constants);
  auto capacities = capacities_for(program, options);
  const auto loaded = std::make_shared<LoadedProgram<T, Device>>(
      LoadedProgram<T, Device>{device, options, std::move(program), std::move(capacities)});
  loaded->upload_constants(constants);
  return loaded;
}

}  // namespace spvox::detail
