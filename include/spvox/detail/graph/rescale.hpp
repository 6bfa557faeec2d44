// Keeps folded weights within the range of a narrow type.
//
// A norm can scale a channel's weights to where fp16 has few bits left, or none. So each output's
// weights are divided by their largest, and the epilogue multiplies that back in fp32.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "spvox/detail/graph/program.hpp"

namespace spvox::detail {

/// Gives the divisor of each output.
inline std::vector<float> normalize_outputs(Constants::Values& weight) {
  std::vector<float> divisors(weight.shape[0]);
  const std::size_t depth = weight.values.size() / divisors.size();
  for (std::size_t output = 0; output < divisors.size(); ++output) {
    const std::span values(&weight.values[output * depth], depth);
    for (const float value : values) divisors[output] = greater(divisors[output], std::abs(value));
    for (float& value : values) value = value == 0 ? 0 : value / divisors[output];
  }
  return divisors;
}

/// It leaves the weights that `T` holds exactly, those of int8, and those with a scale of their own
/// to follow.
template <class T>
void rescale_filters(Program& program, Constants& constants) {
  std::vector<bool> unfolded(constants.filters.size());
  for (const Step& step : program.steps) {
    if (step.filter != no_entry && (step.scale != no_entry || step.is_int8()))
      unfolded[step.filter] = true;
  }
  const auto exact = [](float value) { return convert<float>(convert<T>(value)) == value; };
  std::vector<int> scales(constants.filters.size(), no_entry);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    Constants::Values& weight = constants.filters[i];
    if (unfolded[i] || std::ranges::all_of(weight.values, exact)) continue;
    scales[i] = static_cast<int>(constants.vectors.size());
    constants.vectors.push_back({weight.name, {}, normalize_outputs(weight)});
    constants.vectors.push_back({weight.name, {}, std::vector<float>(weight.shape[0])});
  }
  for (Step& step : program.steps) {
    if (step.filter == no_entry || scales[step.filter] == no_entry) continue;
    step.scale = scales[step.filter];
    step.shift = step.bias == no_entry ? step.scale + 1 : std::exchange(step.bias, no_entry);
  }
}

}  // namespace spvox::detail
