// From an ONNX file to a program.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/graph/fuse.hpp"
#include "spvox/detail/graph/int8_plan.hpp"
#include "spvox/detail/graph/node_types.hpp"

namespace spvox::detail {

/// Also checks the number of its inputs.
inline const NodeType& type_of(const Node& node) {
  const OnnxNode& saved = node.saved;
  const NodeType* type = find_node_type(saved.type);
  if (saved.type == "Voxelize" || saved.type == "SparseNetwork")
    node.reject("this is a whole pipeline; run it in ONNX Runtime, or use export_onnx instead");
  const bool ours = saved.domain.empty() || saved.domain == "ai.onnx" || saved.domain == "spvox";
  if (!type || !ours) {
    node.reject("spvox has no such node", ours ? "" : " in the domain " + excerpt(saved.domain),
                "; export the sparse part of the model alone, and run dense layers elsewhere");
  }
  if (node.input_count() < type->least_inputs || node.input_count() > type->most_inputs) {
    node.reject("it takes ", type->least_inputs,
                type->most_inputs > type->least_inputs ? text(" to ", type->most_inputs) : "",
                " inputs, got ", node.input_count());
  }
  return *type;
}

inline const OnnxPort& only_input(const InputFile& file, const OnnxModel& model) {
  std::vector<const OnnxPort*> inputs;
  for (const OnnxPort& port : model.inputs) {  // older files list their initializers there too
    if (!model.constants.contains(port.name)) inputs.push_back(&port);
  }
  if (inputs.size() == 1) return *inputs[0];
  file.reject("has ", inputs.size(), " inputs; it needs one, for features and indices together");
}

/// As the first convolution on the input has them, or else as they are declared.
inline int input_channels(const InputFile& file, const OnnxModel& model, const OnnxPort& input,
                          const std::vector<const Node*>& nodes) {
  for (const Node* node : nodes) {
    if (node->saved.type != "SparseConvolution" || node->saved.inputs[0] != input.name) continue;
    const auto& shape = node->constant(model, 1).shape;
    const std::int64_t depth = shape.empty() ? 1 : lesser<std::int64_t>(shape.back(), max_rows);
    return checked_channels(node->label, "in_channels", depth * node->integer("groups", 1, 1));
  }
  if (input.last_extent < 1 || input.last_extent > max_channels)
    file.reject("does not give its input a shape of [rows, channels]");
  return static_cast<int>(input.last_extent);
}

inline CellsInfo input_cells(const InputFile& file, const std::vector<const Node*>& nodes) {
  constexpr std::string_view shape = "input_spatial_shape";
  constexpr std::string_view stride = "input_tensor_stride";
  if (nodes.empty()) file.reject("has no node");
  const auto first = std::ranges::find_if(nodes, [&](const Node* node) {
    return node->has(shape) || node->has(stride) || node->saved.type == "SparseConvolution";
  });
  const Node& node = first == nodes.end() ? *nodes[0] : **first;
  const std::string_view key = node.has(stride) ? stride : shape;
  const auto dim = lesser<std::size_t>(node.integers(key).size(), max_dimensions);
  const Axes sizes = node.axes(key, static_cast<int>(dim), 1);
  return key == stride ? CellsInfo{.stride = sizes} : CellsInfo{sizes};
}

inline std::pair<Program, Constants> build_program(const InputFile& file, const OnnxModel& model,
                                                   bool int8) {
  constexpr int version = 1;
  if (const auto saved = model.versions.find("spvox");
      saved != model.versions.end() && saved->second != version) {
    file.reject("has version ", saved->second, " of spvox's nodes but this spvox reads ", version,
                "; use the spvox that saved it, or a later one");
  }
  if (model.nodes.size() > OnnxModel::max_nodes)
    file.reject("has over ", OnnxModel::max_nodes, " nodes, which is the limit");
  std::vector<Node> nodes;
  nodes.reserve(model.nodes.size());
  for (const OnnxNode& saved : model.nodes) type_of(nodes.emplace_back(file.name(), saved));
  const std::vector<const Node*> order = running_order(nodes);
  const CellsInfo cells = input_cells(file, order);
  const OnnxPort& input = only_input(file, model);

  Builder builder(model, input.name, input_channels(file, model, input, order), cells, int8);
  for (const Node* node : order) type_of(*node).add(builder, *node);
  if (model.outputs.empty()) file.reject("has no output");
  std::set<std::string> names;
  for (const OnnxPort& output : model.outputs) {
    if (names.insert(output.name).second && !builder.add_output(output.name))
      file.reject("has no node that writes its output ", excerpt(output.name));
  }
  if (int8 && std::ranges::none_of(builder.program.steps, &Step::is_int8)) {
    file.reject("has no node whose precision is int8; calibrate the model before exporting it, or ",
                "run it in floating point");
  }
  if (model.metadata.contains("spvox.voxel_size")) {
    builder.program.voxel_settings =
        read_voxel_settings("Network: " + file.name(), [&](const std::string& name) {
          const auto found = model.metadata.find("spvox." + name);
          return found == model.metadata.end() ? "" : found->second;
        });
  }
  fuse_steps(builder.program);
  plan_int8(builder.program);
  find_last_reads(builder.program);
  return {std::move(builder.program), std::move(builder.constants)};
}

/// Throws `FileError`.
inline std::pair<Program, Constants> read_program(const InputFile& file, const OnnxModel& model,
                                                  bool int8) {
  try {
    return file.within_memory([&] { return build_program(file, model, int8); });
  } catch (const InvalidArgument& error) {  // the library's own checks, in a node's name
    throw FileError(error.what());
  }
}

}  // namespace spvox::detail
