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

inline constexpr std::string_view checkpoint_format = "spvox-checkpoint";
inline constexpr std::string_view checkpoint_version = "1";

inline std::string metadata_of(const StateDict& dict, const std::string& key) {
  const auto found = dict.metadata.find(key);
  return found == dict.metadata.end() ? "" : found->second;
}

/// Checks the format and its version.
inline WeightLayout checkpoint_layout(const StateDict& dict) {
  constexpr std::string_view name = "load_checkpoint";
  if (metadata_of(dict, "format") != checkpoint_format) {
    fail(name, "this is no spvox checkpoint; load plain weights with load_state_dict");
  }
  if (const std::string version = metadata_of(dict, "format_version");
      version != checkpoint_version) {
    fail(name, "the checkpoint has format version '", version, "' but this spvox reads ",
         checkpoint_version, "; use the spvox that saved it, or a later one");
  }
  const std::string layout = metadata_of(dict, "weight_layout");
  if (layout != "spconv1" && layout != "spconv2") {
    fail(name, "the checkpoint has the weight layout '", layout,
         "'; it must be spconv1 or spconv2");
  }
  return layout == "spconv1" ? WeightLayout::spconv1 : WeightLayout::spconv2;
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
  StateDict dict{
      .metadata = {{"format", std::string(detail::checkpoint_format)},
                   {"format_version", std::string(detail::checkpoint_version)},
                   {"weight_layout", layout == WeightLayout::spconv1 ? "spconv1" : "spconv2"},
                   {"optimizer", std::string(Rule::name)}}};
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
  std::vector<Sum> values(static_cast<std::size_t>(state.moments.size()));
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
