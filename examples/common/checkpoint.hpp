// What the examples need to know of a checkpoint before they build its model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>

#include "command_line.hpp"
#include "library.hpp"

namespace example {

inline constexpr const char* weights_usage =
    R"(  --weights FILE             a safetensors checkpoint; without one, seeded weights
  --layout NAME              of its convolutions, if neither FILE nor its shapes tell: spconv1,
                             spconv2.0, spconv2.1, spconv2 (for 2.2 and later) or plain
)";

inline spvox::WeightLayout parse_layout(const std::string& value) {
  using spvox::WeightLayout;
  for (const auto layout : {WeightLayout::spconv1, WeightLayout::spconv2_0, WeightLayout::spconv2_1,
                            WeightLayout::spconv2, WeightLayout::plain}) {
    if (value == name(layout)) return layout;
  }
  reject("--layout must be spconv1, spconv2.0, spconv2.1, spconv2 or plain, got '" + value + "'");
}

/// The number of values in the tensor with this key under any prefix, or 0.
inline std::int64_t values_under(const spvox::StateDict& checkpoint, const std::string& key) {
  for (const auto& [saved, tensor] : checkpoint.tensors) {
    if (!("." + saved).ends_with("." + key)) continue;
    return std::accumulate(tensor.shape().begin(), tensor.shape().end(), std::int64_t{1},
                           std::multiplies());
  }
  return 0;
}

/// From the size of the first weight, which is the same in every layout. A size that says nothing
/// sensible is left for loading to report.
inline int input_channels(const spvox::StateDict& checkpoint, const std::string& first_weight,
                          int values_per_channel) {
  const std::int64_t channels = values_under(checkpoint, first_weight) / values_per_channel;
  return static_cast<int>(std::clamp<std::int64_t>(channels, 3, 1024));
}

}  // namespace example
