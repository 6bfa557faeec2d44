// Runs the layers of a model in int8.
#pragma once

#include <string>

#include "spvox/nn/weighted_layer.hpp"

namespace spvox {
namespace detail {

/// Calls `change(key, layer)` on copies of the convolutions and linear layers, which then replace
/// them all.
template <class Model, class Change>
void change_weighted_layers(Model& model, const Change& change) {
  LayerChanges changes;
  for_each_layer(model, "", [&]<class Layer>(const std::string& path, Layer& layer) {
    if constexpr (HasInputRange<Layer>) {
      Layer changed = layer;
      change(path.substr(0, path.size() - 1), changed);
      changes.add(layer, changed);
    }
  });
  changes.commit();
}

}  // namespace detail

/// Has each convolution and `Linear` with an `input_range()` multiply in int8 from now on, or with
/// `false` in floating point again. They still take and give `float` or `Half` features. A copy on
/// another device stays in int8. Gradients stay those of floating
/// point, as if nothing were rounded, and each change of a weight waits to round it.
///
/// Waits. Throws `InvalidArgument` if no layer has a range. On any error the model is unchanged.
template <class Model>
void use_int8(Model& model, bool on = true) {
  bool any = false;
  detail::change_weighted_layers(model, [&](const std::string& key, auto& layer) {
    detail::WeightedAccess::set_product(layer, nullptr);
    if (!on || !layer.input_range()) return;
    detail::WeightedAccess::use_int8("use_int8: " + key, layer);
    any = true;
  });
  if (on && !any) {
    detail::fail("use_int8", "no layer has an input range; calibrate the model, or load weights ",
                 "that were saved after that");
  }
}

}  // namespace spvox
