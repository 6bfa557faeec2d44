// A program in the making: its named values, and the cells and constants that they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/graph/node.hpp"
#include "spvox/detail/ops/int8_filter.hpp"

namespace spvox::detail {

class Builder {
 public:
  Builder(const OnnxModel& model, const std::string& input, int channels, const CellsInfo& cells,
          bool int8)
      : int8_(int8), model_(model), values_{{input, 0}} {
    program.values.push_back({0, channels, true});
    program.cells = {cells, {}};
  }

  /// The cells of every global pooling.
  static constexpr int samples = 1;

  Program program;
  Constants constants;

  /// A dense tensor. It takes no step unless it is an output.
  struct Dense {
    std::string nodes;
    int source;
    DenseView view;
  };

  [[nodiscard]] ValueInfo info(int value) const { return program.values[value]; }
  [[nodiscard]] Axes grid(int value) const { return program.cells[info(value).cells].shape; }
  [[nodiscard]] Axes stride(int value) const { return program.cells[info(value).cells].stride; }

  /// For one sample.
  [[nodiscard]] std::vector<std::int64_t> map_shape(int value) const {
    std::vector<std::int64_t> shape{1, info(value).channels};
    for (const int extent : grid(value)) shape.push_back(extent);
    return shape;
  }

  /// The value that is input `position`: a sparse tensor, or plain rows.
  [[nodiscard]] int rows(const Node& node, std::size_t position = 0) const {
    const int value = any_value(node, position);
    if (info(value).channels > 0) return value;
    node.reject("its input ", excerpt(node.saved.inputs[position]), " has cells but no features");
  }

  /// It may be cells alone.
  [[nodiscard]] int any_value(const Node& node, std::size_t position) const {
    const std::string& name = node.saved.inputs[position];
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (dense_.contains(name)) {
      node.reject("its input ", excerpt(name), " is a dense map; end the network there, and run ",
                  "dense layers elsewhere");
    }
    node.reject("no node writes its input ", excerpt(name));
  }

  [[nodiscard]] int sparse(const Node& node, std::size_t position = 0) const {
    const int value = rows(node, position);
    if (info(value).sparse) return value;
    node.reject("its input ", excerpt(node.saved.inputs[position]), " must be a sparse tensor");
  }

  [[nodiscard]] int on_grid(const Node& node, std::size_t position = 0) const {
    const int value = sparse(node, position);
    if (grid(value).size() > 0) return value;
    node.reject("its input ", excerpt(node.saved.inputs[position]), " must lie on a grid");
  }

  /// Its features, if it has any, do not count.
  [[nodiscard]] int signed_cells(const Node& node, std::size_t position) const {
    const int value = any_value(node, position);
    if (info(value).sparse && stride(value).size() > 0) return value;
    node.reject("its input ", excerpt(node.saved.inputs[position]), " must lie on signed cells");
  }

  /// Input `position`, which must have the rows of `first`.
  [[nodiscard]] int beside(const Node& node, std::size_t position, int first) const {
    const int value = rows(node, position);
    if (info(value).cells == info(first).cells) return value;
    node.reject("its inputs ", excerpt(node.saved.inputs[0]), " and ",
                excerpt(node.saved.inputs[position]), " are not on the same cells");
  }

  [[nodiscard]] Dense dense(const Node& node) const {
    const auto found = dense_.find(node.saved.inputs[0]);
    if (found == dense_.end())
      node.reject("its input ", excerpt(node.saved.inputs[0]), " must come from a ScatterDense");
    return {found->second.nodes + "+" + node.name, found->second.source, found->second.view};
  }

  /// Input `position`, with a value for each of `channels`.
  int vector(const Node& node, std::size_t position, int channels) {
    const auto& shape = node.constant(model_, position).shape;
    if (shape != std::vector<std::int64_t>{channels}) {
      node.reject(excerpt(node.saved.inputs[position]), " must have the shape [", channels,
                  "], got ", shape);
    }
    const auto [place, added] =
        vectors_.try_emplace(node.saved.inputs[position], static_cast<int>(vectors_.size()));
    if (added) constants.vectors.push_back(node.values(model_, position));
    return place->second;
  }

  /// That to which the node rounds an input, or 0 if it runs in floating point.
  [[nodiscard]] float range(const Node& node, std::string_view key) const {
    return int8_ && node.words("precision") == "int8" ? node.ranges(key, 1)[0] : 0;
  }

  /// Input `at` as the weight of `step`, and the next as its bias. Gives the output's channels.
  int weigh(const Node& node, Step& step, const Axes& kernel, int groups, std::size_t at = 1) {
    const auto& shape = node.constant(model_, at).shape;
    const int inputs = info(step.inputs[0]).channels;
    std::vector<std::int64_t> expected{shape.empty() ? 1 : shape[0]};
    expected.insert(expected.end(), kernel.begin(), kernel.end());
    expected.push_back(inputs / groups);
    if (shape != expected) {
      node.reject("its weight has the shape ", shape, " but an input of ", inputs,
                  " channels takes ", expected);
    }
    const int outputs = checked_channels(node.label, "out_channels", shape[0]);
    checked_filter(node.label, 1, inputs, outputs, groups);
    if (element_count(node.label, shape) / outputs / shape.back() > max_taps)
      node.reject("its kernel ", kernel, " has over ", max_taps, " taps");
    node.confirm("in_channels", inputs);
    node.confirm("out_channels", outputs);
    step.input_range = range(node, "input_dynamic_range");
    std::vector<float> ranges;
    if (step.is_int8()) {
      ranges = node.ranges("weight_dynamic_ranges", outputs);
      require_int8_depth(node.label, filter_of(shape, groups));
    }
    const auto [place, added] = filters_.try_emplace(
        std::pair(node.saved.inputs[at], step.is_int8()), static_cast<int>(filters_.size()));
    if (added)
      constants.filters.push_back({node.values(model_, at), groups, ranges, step.input_range});
    const Constants::Weight& weight = constants.filters[place->second];
    if (weight.groups != groups || weight.ranges != ranges ||
        weight.input_range != step.input_range)
      node.reject("it shares its weight, but not its groups or its ranges");
    step.filter = place->second;
    if (node.input_count() > at + 1) step.bias = vector(node, at + 1, outputs);
    return outputs;
  }

  /// Cells that `node` has to find.
  int found_cells(const Node& node, const CellsInfo& cells) {
    program.cells.push_back(cells);
    return claim(node, static_cast<int>(program.cells.size()) - 1);
  }

  /// Gives `step` its window, and gives the cells of its output.
  int route(const Node& node, Step& step, const Window& window) {
    const int input = step.inputs[0];
    step.window = window;
    if (window.kind == ConvKind::inverse) return undo(node, step);
    const Axes shape = window.output_grid(node.label, {1, grid(input)}).shape;
    int cells = info(input).cells;
    if (window.kind != ConvKind::submanifold && !window.pointwise()) {
      const auto [place, added] = routes_.try_emplace(route_key(cells, window));
      cells = place->second = added ? found_cells(node, {shape}) : claim(node, place->second);
    }
    if (const std::string key = node.words("rulebook");
        window.kind == ConvKind::regular && !key.empty())
      rulebooks_.insert_or_assign({key, cells}, std::pair(input, window.kernel));
    return cells;
  }

  /// Gives the value that it writes.
  int add(Step step, const ValueInfo& output) {
    step.output = static_cast<int>(program.values.size());
    program.values.push_back(output);
    return program.steps.emplace_back(std::move(step)).output;
  }

  /// Adds the node's only step, or its last.
  void finish(const Node& node, Step step, const ValueInfo& output) {
    name(node, add(std::move(step), output));
  }

  void name(const Node& node, int value) {
    if (!values_.emplace(node.saved.outputs[0], value).second)
      node.reject("it writes the graph's input");
  }

  void name(const Node& node, Dense map) {
    map.nodes = printable(map.nodes, 200);
    dense_.emplace(node.saved.outputs[0], std::move(map));
  }

  /// False if there is no such value, or it has no features.
  bool add_output(const std::string& name) {
    if (const auto value = values_.find(name); value != values_.end()) {
      if (info(value->second).channels == 0) return false;
      program.outputs.emplace_back(name, value->second);
    } else if (const auto map = dense_.find(name); map != dense_.end()) {
      const auto& [nodes, source, view] = map->second;
      Step scatter{Operation::scatter, nodes, {source}};
      scatter.view = view;
      program.outputs.emplace_back(name, add(scatter, {info(source).cells, 0, false}));
    } else {
      return false;
    }
    return true;
  }

 private:
  static std::vector<int> route_key(int cells, const Window& window) {
    std::vector<int> key{cells, static_cast<int>(window.kind)};
    for (const Axes& sizes :
         {window.kernel, window.stride, window.padding, window.dilation, window.output_padding})
      key.insert(key.end(), sizes.begin(), sizes.end());
    return key;
  }

  /// Nodes that find the same cells share them, and so take the largest of their bounds.
  int claim(const Node& node, int cells) {
    constexpr int usual_bound = 150'000;  // NVIDIA's
    std::optional<int>& bound = program.cells[cells].bound;
    bound = greater(bound.value_or(0), node.integer("output_bound", 1, usual_bound));
    return program.finders[node.name] = cells;
  }

  int undo(const Node& node, Step& step) const {
    const std::string key = node.words("rulebook");
    const auto found = rulebooks_.find({key, info(step.inputs[0]).cells});
    if (found == rulebooks_.end()) {
      node.reject("no strided node with the rulebook ", excerpt(key),
                  " made the cells of its input");
    }
    const auto& [target, kernel] = found->second;
    node.confirm("kernel_size", kernel);
    step.target = target;
    return info(target).cells;
  }

  bool int8_;
  const OnnxModel& model_;
  std::map<std::string, int> values_;
  std::map<std::string, Dense> dense_;
  std::map<std::string, int> vectors_;
  std::map<std::pair<std::string, bool>, int> filters_;  // by name, and whether in int8
  std::map<std::vector<int>, int> routes_;
  /// By its name and its output's cells: the input of a strided node, and its kernel.
  std::map<std::pair<std::string, int>, std::pair<int, Axes>> rulebooks_;
};

}  // namespace spvox::detail
