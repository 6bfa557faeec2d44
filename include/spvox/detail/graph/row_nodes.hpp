// The nodes that keep their rows and have no weights.
#pragma once

#include <cstdint>
#include <limits>

#include "spvox/detail/graph/builder.hpp"

namespace spvox::detail {

/// A step on the rows of the node's first input.
inline Step row_step(const Builder& builder, const Node& node, Operation operation) {
  return {operation, node.name, {builder.rows(node)}};
}

/// For a step whose output has the rows and the channels of its input.
inline void add_alike(Builder& builder, const Node& node, const Step& step) {
  builder.finish(node, step, builder.info(step.inputs[0]));
}

inline void add_formula(Builder& builder, const Node& node) {
  node.allow_only("approximate", "none");
  Step step = row_step(builder, node, Operation::formula);
  step.formula = node.saved.type;
  add_alike(builder, node, step);
}

inline void add_relu(Builder& builder, const Node& node) {
  Step step = row_step(builder, node, Operation::finish);
  step.activation = ReLU{};
  if (node.saved.type == "LeakyRelu") step.activation = LeakyReLU{node.real("alpha", 0.01F)};
  add_alike(builder, node, step);
}

inline void add_softmax(Builder& builder, const Node& node) {
  node.confirm("axis", 1);
  add_alike(builder, node, row_step(builder, node, Operation::softmax));
}

template <RowFunction::Kind Kind>
void add_row_function(Builder& builder, const Node& node) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  node.confirm("axis", 1);
  Step step = row_step(builder, node, Operation::row_function);
  step.function = {Kind, node.real("min", -infinity), node.real("max", infinity)};
  if (Kind == RowFunction::Kind::elu) step.function.low = node.real("alpha", 1);
  if (Kind == RowFunction::Kind::normalize) step.function.low = node.real("epsilon", 1e-12F);
  add_alike(builder, node, step);
}

inline void add_slice(Builder& builder, const Node& node) {
  Step step = row_step(builder, node, Operation::row_function);
  step.function = {.kind = RowFunction::Kind::slice,
                   .first = node.integer("start", 0, 0),
                   .step = node.integer("step", 0, 1)};
  ValueInfo output = builder.info(step.inputs[0]);
  const int count = checked_channels(node.label, "count", node.integer("count", 1, 1));
  const std::int64_t last = step.function.first + std::int64_t{count - 1} * step.function.step;
  if (last >= output.channels)
    node.reject("it reads channel ", last, " but its input has ", output.channels);
  output.channels = count;
  builder.finish(node, step, output);
}

}  // namespace spvox::detail
