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
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/core/error.hpp"
#include "spvox/core/state_dict.hpp"
#include "spvox/nn/state_format.hpp"

namespace spvox {

/// A state dict that does not fit its model. Each list holds full keys.
class StateDictError : public InvalidArgument {
 public:
  struct Keys {
    std::vector<std::string> missing;
    std::vector<std::string> unused;
    /// Of the wrong shape or type.
    std::vector<std::string> misshapen;
  };

  StateDictError(const std::string& message, Keys keys)
      : InvalidArgument(message), keys_(std::make_shared<const Keys>(std::move(keys))) {}

  [[nodiscard]] const Keys& keys() const noexcept { return *keys_; }

 private:
  std::shared_ptr<const Keys> keys_;  // shared, so that copying the exception cannot throw
};

namespace detail {

/// Hands a layer its tensors, and notes what does not fit.
class StateReader {
 public:
  StateReader(const StateDict& dict, WeightLayout weight_layout)
      : layout(weight_layout), dict_(dict) {}

  WeightLayout layout;

  [[nodiscard]] bool has(const std::string& key) const { return dict_.tensors.contains(key); }

  /// Zeros if the tensor does not fit; `finish` throws before anything can use them.
  template <class T>
  std::vector<T> take(const std::string& key, const std::vector<std::int64_t>& shape) {
    used_.insert(key);
    if (const auto found = dict_.tensors.find(key); found == dict_.tensors.end()) {
      faults_.missing.push_back(key);
    } else if (const StoredTensor& stored = found->second;
               stored.shape() != shape || !stored.converts_to<T>()) {
      faults_.misshapen.push_back(key);
      mismatches_.push_back(text(key, " is ", info(stored.type()).name, stored.shape(),
                                 " but should be ", info(data_type_of<T>()).name, shape));
    } else {
      return stored.values<T>();
    }
    return std::vector<T>(static_cast<std::size_t>(element_count("load_state_dict", shape)));
  }

  /// A tensor of the shape, and on the device, of `parameter`.
  template <class T, int Rank, class Device>
  Tensor<const T, Rank, Device> take_like(const std::string& key,
                                          const Tensor<const T, Rank, Device>& parameter) {
    const Shape<Rank>& shape = parameter.shape();
    return {parameter.device(), shape, take<T>(key, {shape.begin(), shape.end()})};
  }

  void finish(std::string_view prefix) {
    for (const auto& [key, tensor] : dict_.tensors) {
      // spconv's `record_voxel_count` leaves this behind.
      const bool ignored = key.ends_with("max_num_voxels_during_training");
      if (key.starts_with(prefix) && !used_.contains(key) && !ignored)
        faults_.unused.push_back(key);
    }
    const std::string faults = clause("missing", faults_.missing) +
                               clause("unused", faults_.unused) + clause("misshapen", mismatches_);
    if (faults.empty()) return;
    throw StateDictError(
        message("load_state_dict", faults, "check the model, the weight layout and the prefix"),
        faults_);
  }

 private:
  static std::string clause(std::string_view kind, const std::vector<std::string>& items) {
    constexpr std::size_t most = 8;
    if (items.empty()) return "";
    const std::span shown(items.data(), lesser(items.size(), most));
    return text(items.size(), " ", kind, items.size() > most ? ", starting with " : " ", shown,
                "; ");
  }

  const StateDict& dict_;
  std::set<std::string> used_;
  StateDictError::Keys faults_;
  std::vector<std::string> mismatches_;
};

/// The base of the layers that own parameters. It alone may call the private functions below.
struct Stateful {
  template <class Layer>
  static void load(Layer& layer, StateReader& reader, const std::string& prefix) {
    layer.load(reader, prefix);
  }

  template <class Layer>
  static void save(const Layer& layer, StateDict& dict, WeightLayout layout,
                   const std::string& prefix) {
    layer.save(dict, layout, prefix);
  }

  /// Calls `visit(name, tensor)` for each trained parameter. After replacing one, call `refresh`.
  template <class Layer, class Visit>
  static void for_each_parameter(Layer& layer, const Visit& visit) {
    layer.for_each_parameter(visit);
  }

  /// Renews what the layer derives from its parameters.
  template <class Layer>
  static void refresh(Layer& layer) {
    if constexpr (requires { layer.refresh(); }) layer.refresh();
  }
};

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
  if (const WeightLayout recorded =
          detail::recorded_layout("load_state_dict", dict).value_or(layout);
      recorded != layout) {
    detail::fail("load_state_dict", "the weights were saved in the layout ", name(recorded),
                 ", not ", name(layout), "; name that one");
  }
  detail::StateReader reader(dict, layout);
  detail::LayerChanges changes;
  detail::for_each_layer(model, detail::dotted(prefix), [&](const std::string& path, auto& layer) {
    auto loaded = layer;
    detail::Stateful::load(loaded, reader, path);
    changes.add(layer, loaded);
  });
  reader.finish(detail::dotted(prefix));
  changes.commit();
}

/// The same in the `recorded_layout`. Throws `InvalidArgument` if the dict has none.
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
  detail::for_each_layer(const_cast<Model&>(model), "",
                         [&](const std::string& path, const auto& layer) {
                           detail::Stateful::save(layer, dict, layout, path);
                         });
  return dict;
}

}  // namespace spvox
