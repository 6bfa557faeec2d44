// The nodes on signed cells. One node makes cells, and another lands on them as its target.
#pragma once

#include <cstdint>

#include "spvox/detail/graph/builder.hpp"

namespace spvox::detail {

inline MinkowskiGeometry read_kernel(const Node& node, int dim, Landing landing) {
  const Offsets offsets{node.axes("kernel_size", dim, 1, 1), node.axes("dilation", dim, 1, 1),
                        !node.flag("from_zero")};
  MinkowskiGeometry kernel(node.label, landing, offsets, node.axes("stride", dim, 1, 1));
  kernel.name = "Network";  // the label goes with its node
  return kernel;
}

inline Axes tensor_stride_after(const Node& node, const MinkowskiGeometry& kernel, Axes stride) {
  for (int axis = 0; axis < stride.size(); ++axis) {
    const int step = kernel.window.stride[axis];
    const bool finer = kernel.landing == Landing::generated;
    if (finer && stride[axis] % step != 0)
      node.reject("its stride ", kernel.window.stride, " does not divide its input's");
    stride[axis] = finer ? stride[axis] / step
                         : checked_rows(node.label, std::int64_t{stride[axis]} * step,
                                        "cells of tensor stride");
  }
  return stride;
}

/// A step from the features of input 0 onto the cells of input 1.
inline Step step_onto(const Builder& builder, const Node& node, Operation operation) {
  Step step{operation, node.name, {builder.rows(node)}};
  step.target = builder.signed_cells(node, 1);
  const Axes own = builder.stride(builder.signed_cells(node, 0));
  const auto& kernel = step.kernel.emplace(
      read_kernel(node, own.size(), node.flag("transposed") ? Landing::generated : Landing::floor));
  if (tensor_stride_after(node, kernel, own) != builder.stride(step.target)) {
    node.reject("its stride ", kernel.window.stride, " does not lead from the tensor stride ", own,
                " to its target's, ", builder.stride(step.target));
  }
  return step;
}

/// For a step whose output lies on its target.
inline void land(Builder& builder, const Node& node, const Step& step, int channels) {
  builder.finish(node, step, {builder.info(step.target).cells, channels, true});
}

inline void add_signed_convolution(Builder& builder, const Node& node) {
  Step step = step_onto(builder, node, Operation::multiply);
  const int channels =
      builder.weigh(node, step, step.kernel.value().offsets.size, node.integer("groups", 1, 1), 2);
  land(builder, node, step, channels);
}

inline void add_signed_pooling(Builder& builder, const Node& node) {
  Step step = step_onto(builder, node, Operation::pool);
  step.reduction = read_reduction(node);
  land(builder, node, step, builder.info(step.inputs[0]).channels);
}

inline void add_features_at(Builder& builder, const Node& node) {
  Step step = step_onto(builder, node, Operation::features_at);
  if (!step.kernel.value().window.pointwise()) node.reject("it takes no kernel");
  land(builder, node, step, builder.info(step.inputs[0]).channels);
}

inline void add_broadcast(Builder& builder, const Node& node) {
  Step step{Operation::broadcast, node.name, {builder.rows(node)}};
  if (builder.info(step.inputs[0]).cells != Builder::samples)
    node.reject("its input ", excerpt(node.saved.inputs[0]), " must come from a GlobalPooling");
  step.target = builder.signed_cells(node, 1);
  land(builder, node, step, builder.info(step.inputs[0]).channels);
}

/// For a step that finds cells of this tensor stride.
inline void add_cells(Builder& builder, const Node& node, const Step& step, const Axes& stride) {
  builder.finish(node, step, {builder.found_cells(node, {.stride = stride}), 0, true});
}

inline void add_derived_cells(Builder& builder, const Node& node) {
  Step step{Operation::derive_cells, node.name, {builder.signed_cells(node, 0)}};
  const Axes own = builder.stride(step.inputs[0]);
  const auto landing =
      static_cast<Landing>(node.choice("mode", {"floor", "expanded", "generated"}));
  const auto& kernel = step.kernel.emplace(read_kernel(node, own.size(), landing));
  add_cells(builder, node, step, tensor_stride_after(node, kernel, own));
}

inline void add_united_cells(Builder& builder, const Node& node) {
  const Step step{Operation::unite_cells,
                  node.name,
                  {builder.signed_cells(node, 0), builder.signed_cells(node, 1)}};
  const Axes stride = builder.stride(step.inputs[0]);
  if (builder.stride(step.inputs[1]) != stride) node.reject("its inputs' tensor strides differ");
  add_cells(builder, node, step, stride);
}

inline void add_sample_cells(Builder& builder, const Node& node) {
  const Step step{Operation::sample_cells, node.name, {builder.signed_cells(node, 0)}};
  add_cells(builder, node, step, builder.stride(step.inputs[0]).filled(1));
}

}  // namespace spvox::detail
