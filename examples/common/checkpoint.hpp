// What the examples need to know of a checkpoint before they build its model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>

#include "library.hpp"

namespace example {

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
