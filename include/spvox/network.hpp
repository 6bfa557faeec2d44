// A network from an ONNX file. This header needs protozero, so spvox.hpp leaves it out. For `Cuda`,
// include spvox.cuh or compiled.hpp beside it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/cpu/backend.hpp"
#include "spvox/network/pass.hpp"
#include "spvox/network/read_program.hpp"
#include "spvox/network/rescale.hpp"

namespace spvox {

struct NetworkOptions {
  /// Lets each input have any grid. Otherwise it must have the file's.
  bool any_shape = false;
  /// Gives each node that finds rows its `output_bound` as a capacity, so that no pass waits.
  bool bounded = false;
  /// The capacities of such nodes by their names, in place of those bounds.
  std::map<std::string, int> capacities{};
  /// Runs the nodes whose `precision` is int8 in that, with their stored ranges. `T` is then
  /// `float` or `Half`.
  bool int8 = false;
};

/// Runs a file of `spvox.pytorch.export_onnx`, or one in the dialect of NVIDIA's sparse engine.
/// It never changes, so copies and threads share it.
template <class T, DevicePolicy Device>
class Network {
  static_assert(detail::require_feature_type<T>);
  using Loaded = detail::LoadedProgram<T, Device>;

 public:
  /// Throws `FileError` for a file that cannot run, and names the node.
  Network(const Device& device, const std::filesystem::path& path,
          const NetworkOptions& options = {})
      : options_(options) {
    if (options.int8 && !detail::goes_with_int8<T>)
      detail::fail("Network", "int8 runs beside float or Half features; use one of those");
    auto [program, constants] = detail::read_program(path, options.int8);
    detail::rescale_filters<T>(program, constants);
    auto capacities = capacities_for(program, options);
    const auto loaded =
        std::make_shared<Loaded>(Loaded{device, std::move(program), std::move(capacities)});
    if (loaded->program.cells[0].shape.size() == 3)
      loaded->plan = detail::plan_pairs(loaded->program, loaded->capacities);
    loaded->upload_constants(constants);
    loaded_ = loaded;
  }

  /// A network of another device does not compile.
  template <class Other>
  Network(const Network<T, Other>& other)
      : Network(detail::if_same_device<Device, Other, Network>(other)) {}

  [[nodiscard]] const Device& device() const { return loaded().device; }
  [[nodiscard]] const NetworkOptions& options() const { return options_; }
  [[nodiscard]] int in_channels() const { return loaded().program.values[0].channels; }
  /// The grid of the file's input, in the order of the index columns.
  [[nodiscard]] const std::vector<int>& shape() const { return loaded().program.cells[0].shape; }
  /// That order, if the file names it.
  [[nodiscard]] std::optional<AxisOrder> axis_order() const { return loaded().program.axis_order; }

  /// Runs on the device of `x`, whose batch may have any size. Waits once for each node that finds
  /// rows and has no capacity.
  ///
  /// Calls `observe(nodes, tensor)` after each step, with the names of the nodes that were fused
  /// into it, between `+`, and its `NetworkTensor`.
  template <class U, int Dim, class Other, class Observe = std::nullptr_t>
  [[nodiscard]] NetworkOutputs<T, Device> operator()(const SparseTensor<U, Dim, Other>& x,
                                                     Observe&& observe = nullptr) const {
    if constexpr (detail::require_input<T, Device, SparseTensor<U, Dim, Other>>) {
      detail::cell_set_of(x.coordinates()).grid.require_stated("Network");
      check_input(static_cast<int>(detail::matrix_of(x).extent(1)),
                  {x.shape().begin(), x.shape().end()});
      detail::Pass<T, Device> pass(*loaded_, x.features(),
                                   std::make_shared<detail::CellsOf<Dim, Device>>(x.coordinates()));
      if constexpr (Dim == 3) detail::prepare_pairs(loaded_->plan, x.coordinates());
      for (const detail::Step& step : loaded_->program.steps) {
        pass.run(step);
        if constexpr (!std::is_null_pointer_v<std::remove_cvref_t<Observe>>)
          observe(step.name, pass.tensor(step.output));
        pass.free_after(step);
      }
      std::vector<std::pair<std::string, NetworkTensor<T, Device>>> outputs;
      for (const auto& [name, value] : loaded_->program.outputs)
        outputs.emplace_back(name, pass.tensor(value));
      return detail::Access::make<NetworkOutputs<T, Device>>(std::move(outputs));
    }
  }

 private:
  [[nodiscard]] const Loaded& loaded() const {
    detail::require_unmoved("Network", loaded_ != nullptr);
    return *loaded_;
  }

  static std::vector<std::optional<int>> capacities_for(const detail::Program& program,
                                                        const NetworkOptions& options) {
    std::vector<std::optional<int>> capacities(program.cells.size());
    for (const auto& [node, capacity] : options.capacities) {
      detail::check_capacity_option("Network", capacity);
      const auto finder = program.finders.find(node);
      if (finder == program.finders.end()) {
        std::vector<std::string> names;
        names.reserve(program.finders.size());
        for (const auto& [name, cells] : program.finders) names.push_back(name);
        detail::fail("Network", "no node '", node, "' finds rows; give capacities to ", names);
      }
      capacities[finder->second] = std::max(capacities[finder->second].value_or(0), capacity);
    }
    for (std::size_t i = 0; i < capacities.size() && options.bounded; ++i) {
      if (!capacities[i]) capacities[i] = program.cells[i].bound;
    }
    return capacities;
  }

  void check_input(int channels, const std::vector<int>& grid) const {
    if (grid.size() != shape().size()) {
      detail::fail("Network", "the input has ", grid.size(), " axes but the file's grid is ",
                   shape(), "; give it ", shape().size());
    }
    if (grid != shape() && !options_.any_shape) {
      detail::fail("Network", "the input's grid is ", grid, " but the file's is ", shape(),
                   "; voxelize to that grid, or set .any_shape");
    }
    if (channels != in_channels()) {
      detail::fail("Network", "the input has ", channels, " channels but the file takes ",
                   in_channels(), "; give it that many");
    }
  }

  NetworkOptions options_;
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace spvox
