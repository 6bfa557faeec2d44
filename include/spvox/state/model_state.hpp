// Moves the parameters of a model to and from a state dict.
//
// A model takes part by naming its members:
//
//   template <class Visit> void for_each_member(Visit&& visit) { visit("conv1", conv1); ... }
//
// A member may be optional or a pointer. The keys of a range's elements count from 0.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/state/layer_state.hpp"

namespace spvox {
namespace detail {

struct AnyVisit {
  template <class Member>
  void operator()(std::string_view, Member&) const {}
};

template <class Model>
concept HoldsLayers = std::is_base_of_v<Stateful, Model> ||
                      requires(Model& model) { model.for_each_member(AnyVisit{}); };

/// Whether a member may be left out of a state dict.
template <class Layer>
inline constexpr bool has_only_options = std::is_empty_v<Layer>;

/// Calls `visit(prefix, layer)` for every `Stateful` layer in `model`.
template <class Model, class Visit>
void for_each_layer(Model& model, const std::string& prefix, const Visit& visit) {
  const auto descend = [&](std::string_view name, auto& member) {
    for_each_layer(member, prefix + std::string(name) + ".", visit);
  };
  if constexpr (std::is_base_of_v<Stateful, Model>) {
    visit(prefix, model);
  } else if constexpr (HoldsLayers<Model>) {
    model.for_each_member(descend);
  } else if constexpr (has_only_options<std::remove_const_t<Model>>) {
    return;
  } else if constexpr (requires { *model; }) {
    if (model) for_each_layer(*model, prefix, visit);
  } else if constexpr (requires { std::begin(model); }) {
    int position = 0;
    for (auto& element : model) descend(std::to_string(position++), element);
  } else {
    static_assert(!sizeof(Model),
                  "spvox: a member must be a layer, a type with for_each_member, or an optional, a "
                  "pointer or a range of those");
  }
}

/// Changes to layers, made on copies so that a failure leaves the model as it was.
class LayerChanges {
 public:
  template <class Layer>
  void add(Layer& layer, const Layer& changed) {
    commits_.emplace_back([&layer, changed] { layer = changed; });
  }

  void commit() const {
    for (const auto& one : commits_) one();
  }

 private:
  std::vector<std::function<void()>> commits_;
};

/// `module.backbone` and `module.backbone.` mean the same.
inline std::string dotted(std::string_view prefix) {
  return std::string(prefix) + (prefix.empty() || prefix.ends_with('.') ? "" : ".");
}

}  // namespace detail

/// Loads every parameter of `model` from the keys under `prefix`, and ignores other keys. Throws
/// `StateDictError` if a tensor is missing, unused or misshapen. On any error the model is
/// unchanged.
template <class Model>
void load_state_dict(Model& model, const StateDict& dict, WeightLayout layout,
                     std::string_view prefix = "") {
  static_cast<void>(detail::agreed_layout("load_state_dict", dict, layout));
  detail::StateReader reader(dict, layout);
  detail::LayerChanges changes;
  detail::for_each_layer(model, detail::dotted(prefix), [&](const std::string& path, auto& layer) {
    auto loaded = layer;
    detail::load_layer(loaded, reader, path);
    changes.add(layer, loaded);
  });
  reader.finish(detail::dotted(prefix));
  changes.commit();
}

/// Loads `dict` in its `recorded_layout`. Throws `InvalidArgument` if the dict has none.
template <class Model>
void load_state_dict(Model& model, const StateDict& dict, std::string_view prefix = "") {
  const auto layout = detail::recorded_layout("load_state_dict", dict);
  if (!layout)
    detail::fail("load_state_dict",
                 "these weights do not record their layout; give a WeightLayout");
  load_state_dict(model, dict, *layout, prefix);
}

/// The parameters of `model`, under PyTorch's keys, with the format and the layout as metadata.
/// Waits.
template <class Model>
[[nodiscard]] StateDict state_dict(const Model& model, WeightLayout layout) {
  StateDict dict{.metadata = detail::format_metadata(detail::weights_format, layout)};
  // Nothing is changed; the cast spares every model a second, const `for_each_member`.
  detail::for_each_layer(const_cast<Model&>(model), "", [&](const std::string& path, auto& layer) {
    detail::save_layer(layer, dict, layout, path);
  });
  return dict;
}

/// Makes `values` the tensor that the state dict of `model` calls `key`, without copying them. They
/// have the type and the shape that the layer's accessor shows, such as `weight()`, and are never
/// written; loading or training replaces them. `Tensor::borrow` wraps the caller's memory.
///
/// A convolution or a `Linear` packs its weight now, and a batch norm folds its tensors now. After
/// changing such values, call this again. On any error the model is unchanged.
template <class Model, class U, int Rank, class Device>
void borrow_parameter(Model& model, std::string_view key, const Tensor<U, Rank, Device>& values) {
  constexpr std::string_view name = "borrow_parameter";
  bool found = false;
  detail::for_each_layer(model, "", [&](const std::string& path, auto& layer) {
    if (found || !detail::dotted(key).starts_with(path)) return;
    auto changed = layer;
    detail::Stateful::for_each_tensor(changed, [&]<class Held>(detail::Member member, Held& held) {
      if (key != member.key(path)) return;
      found = true;
      if constexpr (detail::require_same_device<typename Held::device_type, Device>) {
        check_reachable(name, "the layer is", held.device(), "the values are", values.device());
        if constexpr (std::is_same_v<Held, Tensor<const U, Rank, Device>>) {
          if (values.shape() == held.shape()) return static_cast<void>(held = values);
        }
        detail::fail(name, key, " must be ", detail::described(held), ", got ",
                     detail::described(values));
      }
    });
    if (!found) return;
    detail::Stateful::refresh(changed);
    layer = changed;
  });
  if (!found)
    detail::fail(name, "the model has no tensor '", key, "'; use a key of its state_dict");
}

}  // namespace spvox
