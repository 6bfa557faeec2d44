// A model and its optimizer as one state dict. docs/training.md gives the format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/train/optimizer.hpp"

namespace spvox {
namespace detail {

/// Checks the format and its version.
inline WeightLayout checkpoint_layout(const StateDict& dict) {
  const auto layout = recorded_layout("load_checkpoint", dict);
  if (!layout || metadata_of(dict, "format") != checkpoint_format) {
    fail("load_checkpoint", "this is no spvox checkpoint; load plain weights with load_state_dict");
  }
  return *layout;
}

/// Calls `visit(key, offset, size)` for each moment of each parameter.
template <class Rule, class Visit>
void for_each_moment(const ParameterIndex& index, const Visit& visit) {
  for (int m = 0; m < Rule::moments; ++m) {
    for (const auto& [key, entry] : index.entries()) {
      visit(text("optimizer.", Rule::moment_names[m], ".", key), m * index.size() + entry.offset,
            entry.size);
    }
  }
}

}  // namespace detail

/// All that a run needs to go on, but for the optimizer's options; save it with
/// `io::write_safetensors`. `model` may hold more than the optimizer trains, such as a teacher.
/// Waits.
template <class Model, class Options, class Sum, class Device>
[[nodiscard]] StateDict make_checkpoint(const Model& model,
                                        const Optimizer<Options, Sum, Device>& optimizer,
                                        WeightLayout layout = WeightLayout::spconv2) {
  using Rule = detail::UpdateRule<Options, Sum>;
  StateDict dict{.metadata = detail::format_metadata(detail::checkpoint_format, layout)};
  dict.metadata.emplace("optimizer", Rule::name);
  StateDict weights = state_dict(model, layout);
  for (auto& [key, tensor] : weights.tensors)
    dict.tensors.emplace("model." + key, std::move(tensor));
  const auto& state = detail::Access::state(optimizer);
  detail::for_each_moment<Rule>(
      state.index, [&](const std::string& key, std::int64_t offset, std::int64_t size) {
        dict.tensors.emplace(key, state.moments.slice(offset, offset + size));
      });
  for (const auto& [key, count] : state.updates) {
    dict.tensors.emplace("optimizer.updates." + key, StoredTensor({}, std::vector{count}));
  }
  dict.tensors.emplace("optimizer.step", StoredTensor({}, std::vector{state.steps}));
  return dict;
}

/// Loads the model alone, in the layout that the checkpoint names.
template <class Model>
void load_checkpoint(Model& model, const StateDict& checkpoint) {
  load_state_dict(model, checkpoint, detail::checkpoint_layout(checkpoint), "model");
}

/// Loads both, on any device. On any error both are unchanged.
template <class Model, class Options, class Sum, class Device>
void load_checkpoint(Model& model, Optimizer<Options, Sum, Device>& optimizer,
                     const StateDict& checkpoint) {
  using Rule = detail::UpdateRule<Options, Sum>;
  detail::StateReader reader(checkpoint, detail::checkpoint_layout(checkpoint));
  if (const std::string saved = detail::metadata_of(checkpoint, "optimizer"); saved != Rule::name) {
    detail::fail("load_checkpoint", "the checkpoint is of the optimizer '", saved, "', not ",
                 Rule::name, "; use that one, or load the model alone");
  }
  auto& state = detail::Access::state(optimizer);
  auto values = detail::host_values<Sum>("load_checkpoint", state.moments.size());
  detail::for_each_moment<Rule>(
      state.index, [&](const std::string& key, std::int64_t offset, std::int64_t size) {
        std::ranges::copy(reader.take<Sum>(key, {size}), values.begin() + offset);
      });
  const auto take_count = [&](const std::string& key) {
    const std::int64_t count = reader.take<std::int64_t>(key, {}).front();
    if (count < 0 || count > std::int64_t{1} << 62)
      detail::fail("load_checkpoint", key, " is ", count,
                   ", which is no count; the file is damaged");
    return count;
  };
  auto updates = state.updates;
  for (auto& [key, count] : updates) count = take_count("optimizer.updates." + key);
  const std::int64_t steps = take_count("optimizer.step");
  reader.finish("optimizer.");
  const Tensor<Sum, 1, Device> moments(optimizer.device(), state.moments.shape(), values);
  load_checkpoint(model, checkpoint);
  state.moments = moments;
  state.steps = steps;
  state.updates = std::move(updates);
}

}  // namespace spvox
