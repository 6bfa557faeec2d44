// Moves scales, additions and activations into the epilogue of the step before them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "spvox/detail/graph/program.hpp"

namespace spvox::detail {

inline std::vector<int> values_read(const Step& step) {
  std::vector<int> values = step.inputs;
  if (step.residual != no_entry) values.push_back(step.residual);
  return values;
}

/// How far into an epilogue a step reaches.
inline int epilogue_stage(const Step& step) {
  if (step.activation.kind != Activation::none) return 3;
  return step.residual != no_entry ? 2 : step.scale != no_entry ? 1 : 0;
}

/// Each `finish` step must hold one stage, as it comes from its node.
inline void fuse_steps(Program& program) {
  std::vector<int> readers(program.values.size());
  for (const auto& [name, value] : program.outputs) ++readers[value];
  for (const Step& step : program.steps) {
    for (const int value : values_read(step)) ++readers[value];
  }

  std::vector<int> makers(program.values.size(), no_entry);
  std::vector<Step> fused;
  for (Step& step : program.steps) {
    // Of two terms, only the later one's step can have the other at hand.
    if (step.residual != no_entry && makers[step.residual] > makers[step.inputs[0]]) {
      std::swap(step.residual, step.inputs[0]);
      std::swap(step.residual_range, step.sum_range);
    }
    const int maker = makers[step.inputs[0]];
    const bool fuses = step.operation == Operation::finish && maker != no_entry &&
                       readers[step.inputs[0]] == 1 &&
                       fused[maker].operation <= Operation::finish &&
                       epilogue_stage(fused[maker]) < epilogue_stage(step) &&
                       (fused[maker].is_int8() || !step.is_int8());
    makers[step.output] = fuses ? maker : static_cast<int>(fused.size());
    if (!fuses) {
      fused.push_back(std::move(step));
      continue;
    }
    Step& host = fused[maker];
    host.name += "+" + step.name;
    host.output = step.output;
    host.activation = step.activation;
    if (step.residual != no_entry) {
      host.residual = step.residual;
      host.sum_range = step.sum_range;
      host.residual_range = step.residual_range;
    }
    if (step.scale != no_entry)
      std::tie(host.scale, host.shift) = std::pair(step.scale, step.shift);
  }
  program.steps = std::move(fused);
}

/// Fills in `last_reads`, so that a pass frees each value as soon as it can.
inline void find_last_reads(Program& program) {
  std::vector<bool> needed(program.values.size());
  for (const auto& [name, value] : program.outputs) needed[value] = true;
  for (std::size_t i = program.steps.size(); i-- > 0;) {
    Step& step = program.steps[i];
    if (!needed[step.output]) step.last_reads.push_back(step.output);
    for (const int value : values_read(step)) {
      if (!needed[value]) step.last_reads.push_back(value);
      needed[value] = true;
    }
  }
}

}  // namespace spvox::detail
