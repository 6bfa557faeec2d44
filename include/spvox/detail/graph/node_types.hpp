// What each type of node adds to a program. docs/onnx.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "spvox/detail/graph/builder.hpp"
#include "spvox/detail/graph/row_nodes.hpp"
#include "spvox/detail/graph/signed_nodes.hpp"
#include "spvox/ops/rows/combine.hpp"
#include "spvox/ops/rows/norm_parameters.hpp"

namespace spvox::detail {

inline Window read_window(const Node& node, int dim) {
  node.confirm("ndim", dim);
  if (node.flag("subm") + node.flag("inverse") + node.flag("transposed") > 1)
    node.reject("it can have only one of subm, inverse and transposed");
  Window window{ConvKind::regular, node.axes("kernel_size", dim, 1)};
  if (node.flag("subm")) window.kind = ConvKind::submanifold;
  if (node.flag("inverse")) window.kind = ConvKind::inverse;
  if (node.flag("transposed")) window.kind = ConvKind::transposed;
  // Tracing leaves any values in the attributes that a kind ignores.
  if (window.kind != ConvKind::inverse) window.dilation = node.axes("dilation", dim, 1, 1);
  if (window.kind == ConvKind::regular || window.kind == ConvKind::transposed) {
    window.stride = node.axes("stride", dim, 1, 1);
    window.padding = node.axes("padding", dim, 0, 0);
  }
  if (window.kind == ConvKind::transposed)
    window.output_padding = node.axes("output_padding", dim, 0, 0);
  return window.checked(node.label);
}

inline void add_convolution(Builder& builder, const Node& node) {
  Step step{Operation::multiply, node.name, {builder.on_grid(node)}};
  const Window window = read_window(node, builder.grid(step.inputs[0]).size());
  const int cells = builder.route(node, step, window);
  const ValueInfo output{
      cells, builder.weigh(node, step, window.kernel, node.integer("groups", 1, 1)), true};
  enum : std::uint8_t { none, relu, leaky_relu, sigmoid };
  const int activation = node.choice("activation", {"None", "ReLU", "LeakyReLU", "Sigmoid"});
  if (activation == relu) step.activation = ReLU{};
  if (activation == leaky_relu) {
    if (!node.has("alpha"))
      node.reject("the slope of its LeakyReLU was not saved; give it a FLOAT attribute alpha");
    step.activation = LeakyReLU{node.real("alpha", 0)};
  }
  const int value = builder.add(step, output);
  if (activation != sigmoid) return builder.name(node, value);
  Step squash{Operation::formula, node.name, {value}};
  squash.formula = SigmoidFormula<float>::node;
  add_alike(builder, node, squash);
}

inline void add_linear(Builder& builder, const Node& node) {
  Step step = row_step(builder, node, Operation::multiply);
  ValueInfo output = builder.info(step.inputs[0]);
  output.channels = builder.weigh(node, step, {}, 1);
  builder.finish(node, step, output);
}

inline void add_pooling(Builder& builder, const Node& node) {
  Step step{Operation::pool, node.name, {builder.on_grid(node)}};
  step.reduction = read_reduction(node);
  ValueInfo output = builder.info(step.inputs[0]);
  output.cells = builder.route(node, step, read_window(node, builder.grid(step.inputs[0]).size()));
  builder.finish(node, step, output);
}

inline void add_global_pooling(Builder& builder, const Node& node) {
  Step step{Operation::global_pool, node.name, {builder.sparse(node)}};
  step.reduction = read_reduction(node);
  builder.finish(node, step, {Builder::samples, builder.info(step.inputs[0]).channels, false});
}

template <Operation Kind>
void add_affine(Builder& builder, const Node& node) {
  Step step{Kind,
            node.name,
            {Kind == Operation::instance_norm ? builder.sparse(node) : builder.rows(node)}};
  const int channels = builder.info(step.inputs[0]).channels;
  step.scale = builder.vector(node, 1, channels);
  step.shift = builder.vector(node, 2, channels);
  step.eps = node.real("epsilon", 1e-5F);
  check_eps(node.label, step.eps);
  add_alike(builder, node, step);
}

inline void add_product(Builder& builder, const Node& node) {
  Step step = row_step(builder, node, Operation::product);
  step.inputs.push_back(builder.beside(node, 1, step.inputs[0]));
  require_same_channels(node.label, builder.info(step.inputs[0]).channels, "its second input",
                        builder.info(step.inputs[1]).channels);
  add_alike(builder, node, step);
}

inline void add_sum(Builder& builder, const Node& node) {
  Step step = row_step(builder, node, Operation::finish);
  step.residual = builder.beside(node, 1, step.inputs[0]);
  step.sum_range = builder.range(node, "input0_dynamic_range");
  step.residual_range = builder.range(node, "input1_dynamic_range");
  require_same_channels(node.label, builder.info(step.inputs[0]).channels, "its second input",
                        builder.info(step.residual).channels);
  add_alike(builder, node, step);
}

inline void add_concatenation(Builder& builder, const Node& node) {
  node.confirm("axis", 1);
  Step step = row_step(builder, node, Operation::concatenate);
  ValueInfo output = builder.info(step.inputs[0]);
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    step.inputs.push_back(builder.beside(node, i, step.inputs[0]));
    output.channels += builder.info(step.inputs.back()).channels;
  }
  checked_channels(node.label, "the sum of the channels", output.channels);
  builder.finish(node, step, output);
}

inline void add_overlay(Builder& builder, const Node& node) {
  Step step{Operation::overlay, node.name, {}};
  const ValueInfo first = builder.info(builder.on_grid(node));
  const std::size_t from = builder.grid(builder.on_grid(node)).size();
  const std::size_t dim = lesser(node.integers("axes").size(), from);
  const auto axes = node.sizes("axes", dim, 0);
  const auto scales = node.sizes("scales", dim * node.input_count(), 1, 1);
  if (std::cmp_greater_equal(std::ranges::max(axes), from))
    node.reject("axes must be below ", from, ", got ", axes);
  std::vector<Axes> shapes;
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    step.inputs.push_back(builder.on_grid(node, i));
    shapes.push_back(builder.grid(step.inputs[i]));
    if (std::cmp_not_equal(shapes[i].size(), from))
      node.reject("its inputs must all have ", from, " axes");
    require_same_channels(node.label, first.channels, "an input",
                          builder.info(step.inputs[i]).channels);
    Projection& projection = step.projections.emplace_back();
    std::ranges::copy(axes, projection.axes);
    std::copy_n(&scales[i * dim], dim, projection.scales);
  }
  const auto shape = overlay_shape(node.label, static_cast<int>(dim), shapes, step.projections);
  builder.finish(node, step, {builder.found_cells(node, {shape}), first.channels, true});
}

inline void add_features(Builder& builder, const Node& node) {
  const Step step = row_step(builder, node, Operation::features);
  const ValueInfo input = builder.info(step.inputs[0]);
  builder.finish(node, step, {input.cells, input.channels, false});
}

inline void add_scatter(Builder& builder, const Node& node) {
  const int source = builder.on_grid(node);
  node.confirm("input_spatial_shape", builder.grid(source));
  const auto map = builder.map_shape(source);
  checked_rows(node.label, element_count(node.label, map), "dense values");
  node.allow_only("output_layout", "NCHW");
  if (!node.words("format").empty())
    builder.program.axis_order = static_cast<AxisOrder>(node.choice("format", {"zyx", "xyz"}));
  builder.name(node, {node.name, source, DenseView(static_cast<int>(map.size()))});
}

inline void add_view(Builder& builder, const Node& node) {
  Builder::Dense map = builder.dense(node);
  if (node.saved.type == "Transpose") {
    map.view.transpose(node.label, node.integers("dims"));
  } else {
    map.view.reshape(node.label, builder.map_shape(map.source), node.integers("dims"));
  }
  builder.name(node, map);
}

struct NodeType {
  std::string_view name;
  std::size_t least_inputs;
  std::size_t most_inputs;
  void (*add)(Builder&, const Node&);
};

inline constexpr NodeType node_types[] = {
    {"SparseConvolution", 2, 3, add_convolution},
    {"Add", 2, 2, add_sum},
    {"QuantAdd", 2, 2, add_sum},
    {"Relu", 1, 1, add_relu},
    {"ScatterDense", 1, 1, add_scatter},
    {"Transpose", 1, 1, add_view},
    {"Reshape", 1, 1, add_view},
    {"Linear", 2, 3, add_linear},
    {"SparsePooling", 1, 1, add_pooling},
    {"GlobalPooling", 1, 1, add_global_pooling},
    {"ScaleShift", 3, 3, add_affine<Operation::finish>},
    {"LayerNorm", 3, 3, add_affine<Operation::layer_norm>},
    {"LeakyRelu", 1, 1, add_relu},
    {"Concat", 1, OnnxModel::max_parts, add_concatenation},
    {"Overlay", 1, OnnxModel::max_parts, add_overlay},
    {"Features", 1, 1, add_features},
    {"Mul", 2, 2, add_product},
    {"Tanh", 1, 1, add_row_function<RowFunction::Kind::tanh>},
    {"Exp", 1, 1, add_row_function<RowFunction::Kind::exp>},
    {"Elu", 1, 1, add_row_function<RowFunction::Kind::elu>},
    {"Clip", 1, 1, add_row_function<RowFunction::Kind::clip>},
    {"Normalize", 1, 1, add_row_function<RowFunction::Kind::normalize>},
    {"LogSoftmax", 1, 1, add_row_function<RowFunction::Kind::log_softmax>},
    {"Softmax", 1, 1, add_softmax},
    {"SliceChannels", 1, 1, add_slice},
    {"InstanceNorm", 3, 3, add_affine<Operation::instance_norm>},
    {"MinkowskiConvolution", 3, 4, add_signed_convolution},
    {"MinkowskiPooling", 2, 2, add_signed_pooling},
    {"DerivedCells", 1, 1, add_derived_cells},
    {"UnitedCells", 2, 2, add_united_cells},
    {"SampleCells", 1, 1, add_sample_cells},
    {"FeaturesAt", 2, 2, add_features_at},
    {"Broadcast", 2, 2, add_broadcast},
};

/// Null if there is none.
inline const NodeType* find_node_type(std::string_view name) {
  static constexpr NodeType formula{"", 1, 1, add_formula};
  const NodeType* found = std::ranges::find(node_types, name, &NodeType::name);
  if (found == std::end(node_types)) found = nullptr;
  for_each_formula<float>(
      [&](const auto& known) { found = known.node == name ? &formula : found; });
  return found;
}

}  // namespace spvox::detail
