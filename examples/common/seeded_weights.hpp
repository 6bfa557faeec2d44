// Weights for running without a checkpoint.
#pragma once

#include "library.hpp"

namespace example {

/// Initial weights suit training, where batch norm restores the scale. With untrained statistics
/// the signal would fade below fp16's range, so each layer gets the gain that keeps it level. The
/// last of a residual block gets none, since its shortcut already does that.
template <class Model>
void amplify_initial_weights(Model& model) {
  constexpr float gain = 3.5F;
  spvox::StateDict dict = spvox::state_dict(model, spvox::WeightLayout::spconv2);
  for (auto& [key, tensor] : dict.tensors) {
    if (tensor.shape().size() < 2 || key.ends_with("conv2.weight")) continue;
    auto values = tensor.template values<float>();
    for (float& value : values) value *= gain;
    tensor = {tensor.shape(), values};
  }
  spvox::load_state_dict(model, dict, spvox::WeightLayout::spconv2);
}

}  // namespace example
