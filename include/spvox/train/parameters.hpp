// The trained parameters of a whole model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>

#include "spvox/nn/layer_parts.hpp"

namespace spvox {
namespace detail {

/// Calls `visit(prefix, layer)` once for each layer, however many pointers reach it.
template <class Model, class Visit>
void for_each_distinct_layer(Model& model, const Visit& visit) {
  std::set<const void*> seen;
  for_each_layer(model, "", [&](const std::string& prefix, auto& layer) {
    if (seen.insert(&layer).second) visit(prefix, layer);
  });
}

template <class Sum, class Device, class Parameter,
          bool = require_same_device<Device, typename Parameter::device_type>>
struct TrainedIn : std::false_type {};

template <class Sum, class Device, class Parameter>
struct TrainedIn<Sum, Device, Parameter, true> : std::is_same<Sum, typename Parameter::value_type> {
  static_assert(std::is_same_v<Sum, typename Parameter::value_type>,
                "spvox: a model of double trains with double, and any other with float");
};

/// Calls `visit(key, tensor)` for each parameter of one layer.
template <class Sum, class Device, class Layer, class Visit>
void for_each_parameter(Layer& layer, const std::string& prefix, const Visit& visit) {
  Stateful::for_each_tensor(layer, [&]<class Held>(Member member, Held& held) {
    if constexpr (!std::is_integral_v<typename Held::value_type>) {
      if constexpr (TrainedIn<Sum, Device, Held>::value) {
        if (member.trained()) visit(member.key(prefix), held);
      }
    }
  });
}

/// Calls `visit(key, tensor)` for each parameter of `model`.
template <class Sum, class Device, class Model, class Visit>
void read_parameters(const Model& model, const Visit& visit) {
  // Nothing is changed; the cast spares every model a second, const `for_each_member`.
  for_each_distinct_layer(const_cast<Model&>(model), [&](const std::string& prefix, auto& layer) {
    for_each_parameter<Sum, Device>(layer, prefix, visit);
  });
}

/// Has `update(key, old values, new values)` write each parameter anew, or return false to keep it.
/// On any error the model is unchanged.
template <class Sum, class Device, class Model, class Update>
void update_parameters(Model& model, const Update& update) {
  LayerChanges changes;
  for_each_distinct_layer(model, [&](const std::string& prefix, auto& layer) {
    auto changed = layer;
    bool any = false;
    for_each_parameter<Sum, Device>(
        changed, prefix,
        [&]<int Rank>(const std::string& key, Tensor<const Sum, Rank, Device>& parameter) {
          const Tensor<Sum, 1, Device> values(parameter.device(), {parameter.size()});
          if (!update(key, parameter.template reshape<1>(values.shape()), values)) return;
          parameter = values.template reshape<Rank>(parameter.shape());
          any = true;
        });
    if (!any) return;
    Stateful::refresh(changed);
    changes.add(layer, changed);
  });
  changes.commit();
}

/// Where each parameter lies in one flat tensor, such as that of the gradients.
class ParameterIndex {
 public:
  /// Each starts on a multiple of this, so the whole is rows of it.
  static constexpr int alignment = 64;

  struct Entry {
    std::int64_t offset;
    std::int64_t size;

    friend bool operator==(const Entry&, const Entry&) = default;
  };

  template <class Sum, class Device, class Model>
  static ParameterIndex of(std::string_view operation, const Device& device, const Model& model) {
    ParameterIndex index;
    read_parameters<Sum, Device>(model, [&](const std::string& key, const auto& parameter) {
      check_reachable(operation, "it is", device, key + " is", parameter.device());
      if (!index.entries_.emplace(key, Entry{index.size_, parameter.size()}).second) {
        fail(operation, "two parameters have the key ", key,
             "; give their members different names");
      }
      index.size_ += round_up<std::int64_t>(parameter.size(), alignment);
    });
    return index;
  }

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

  /// `subject` and `other_subject` name the owners, as in "the model".
  void require_same(std::string_view operation, std::string_view subject,
                    const ParameterIndex& other, std::string_view other_subject) const {
    const auto [here, there] = std::ranges::mismatch(entries_, other.entries_);
    if (here == entries_.end() && there == other.entries_.end()) return;
    fail(operation, subject, " and ", other_subject, " differ at the parameter ",
         (here == entries_.end() ? there : here)->first, "; build both from the same model");
  }

 private:
  std::map<std::string, Entry> entries_;
  std::int64_t size_ = 0;
};

}  // namespace detail

/// Gives every layer its initial state again, each from a stream of `seed` of its own. Layers that
/// were built with the same seed and shape otherwise start out equal.
template <class Model>
void initialize(Model& model, std::uint64_t seed) {
  detail::LayerChanges changes;
  detail::Random seeds(seed);
  detail::for_each_distinct_layer(model,
                                  [&]<class Layer>(const std::string& /*prefix*/, Layer& layer) {
                                    auto options = layer.options();
                                    if constexpr (requires { options.seed; })
                                      options.seed = seeds.next();
                                    changes.add(layer, Layer(layer.device(), options));
                                  });
  changes.commit();
}

}  // namespace spvox
