// Decides which values of a program stay in int8 between its steps.
//
// Where a step rounds its input, the step before it can do that instead, from its own fp32 values,
// and then need not write floating point at all.
#pragma once

#include <vector>

#include "spvox/detail/graph/program.hpp"

namespace spvox::detail {

/// Fills in the `range` and `floating` of each value.
inline void plan_int8(Program& program) {
  std::vector<bool> can_round(program.values.size());
  for (const Step& step : program.steps) {
    can_round[step.output] = step.is_int8();
    program.values[step.output].floating = !step.is_int8();
  }
  const auto read = [&](int value, float range) {
    ValueInfo& info = program.values[value];
    if (can_round[value] && info.range == 0) info.range = range;
    info.floating = info.floating || range == 0 || range != info.range;
  };
  for (const auto& [name, value] : program.outputs) read(value, 0);
  for (const Step& step : program.steps) {
    const float first = step.operation == Operation::finish ? step.sum_range : step.input_range;
    for (const int value : step.inputs) read(value, first);
    if (step.residual != no_entry) read(step.residual, step.residual_range);
  }
  for (ValueInfo& info : program.values) info.floating = info.floating || info.range == 0;
}

}  // namespace spvox::detail
