// A layer lists its tensors once. Loading, saving, copying and training all go by that list.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "spvox/core/int8_range.hpp"
#include "spvox/state/state_reader.hpp"
#include "spvox/state/stored_weight.hpp"

namespace spvox::detail {

struct Member {
  /// Empty for a bare parameter, which has only the name that its model gives it.
  std::string_view name;
  Role role = Role::parameter;
  /// The member of MinkowskiEngine's layer that holds it, with its dot.
  std::string_view wrapper{};

  [[nodiscard]] bool trained() const { return role != Role::statistic && role != Role::counter; }

  /// `prefix` is empty, or ends with a dot.
  [[nodiscard]] std::string key(const std::string& prefix,
                                WeightLayout layout = WeightLayout::plain) const {
    if (name.empty()) return prefix.substr(0, prefix.size() - 1);
    const bool renamed = is_kernel(role) && layout >= WeightLayout::minkowski;
    return std::string(prefix)
        .append(layout == WeightLayout::minkowski ? wrapper : "")
        .append(renamed ? "kernel" : name);
  }

  [[nodiscard]] StoredWeight stored(WeightLayout layout,
                                    std::span<const std::int64_t> shape) const {
    return {layout, shape, role};
  }
};

/// The base of the layers that own tensors. It alone may call the private functions below.
struct Stateful {
  /// Calls `visit(member, tensor)` for each. After replacing one, call `refresh`.
  template <class Layer, class Visit>
  static void for_each_tensor(Layer& layer, const Visit& visit) {
    layer.for_each_tensor([&](Member member, auto& tensor) {
      require_unmoved("a layer", tensor.size() > 0);
      visit(member, tensor);
    });
  }

  /// Renews what the layer derives from its tensors.
  template <class Layer>
  static void refresh(Layer& layer) {
    if constexpr (requires { layer.refresh(); }) layer.refresh();
  }
};

/// A layer that can run in int8. Its range is saved only if it has one.
template <class Layer>
concept HasInputRange = requires(const Layer& layer) { layer.input_range(); };

/// Such as `F32[16, 3]`.
template <class T, int Rank, class Device>
std::string described(const Tensor<T, Rank, Device>& tensor) {
  return text(info(data_type_of<std::remove_const_t<T>>()).name, tensor.shape());
}

template <class Layer>
void load_layer(Layer& layer, StateReader& reader, const std::string& prefix) {
  Stateful::for_each_tensor(layer, [&]<class Held>(Member member, Held& held) {
    using T = typename Held::value_type;
    const std::string key = member.key(prefix, reader.layout);
    const StoredWeight stored = member.stored(reader.layout, held.shape());
    std::vector<T> values(1);
    if (member.role != Role::counter) {
      values = stored.from_stored(reader.take<T>(key, stored.shape()));
    } else if (reader.has(key)) {
      values = reader.take<T>(key, {});
    }
    held = Held(held.device(), held.shape(), values);
  });
  if constexpr (HasInputRange<Layer>) {
    const std::string key = prefix + input_range_key;
    const StoredTensor* range = reader.has(key) ? reader.find<float>(key, {}) : nullptr;
    std::optional<float> value;
    if (range) value = checked_range("load_state_dict", key, range->values<float>()[0]);
    layer.set_input_range(value);
  }
  Stateful::refresh(layer);
}

template <class Layer>
void save_layer(Layer& layer, StateDict& dict, WeightLayout layout, const std::string& prefix) {
  Stateful::for_each_tensor(layer, [&](Member member, const auto& held) {
    const StoredWeight stored = member.stored(layout, held.shape());
    dict.tensors.emplace(member.key(prefix, layout),
                         StoredTensor(stored.shape(), stored.to_stored(held.to_vector())));
  });
  if constexpr (HasInputRange<Layer>) {
    if (const std::optional<float> range = layer.input_range()) {
      dict.tensors.emplace(prefix + input_range_key, StoredTensor({}, std::vector{*range}));
    }
  }
}

/// `copy`, a new layer with the options of `layer` on any device, with copies of its tensors.
template <class Copy, class Layer>
Copy with_tensors_of(Copy copy, Layer layer) {
  Stateful::for_each_tensor(copy, [&]<class Held>(Member member, Held& held) {
    Stateful::for_each_tensor(layer, [&](Member other, const auto& values) {
      if constexpr (std::is_convertible_v<decltype(values.to(held.device())), Held>) {
        if (member.name == other.name) held = values.to(held.device());
      }
    });
  });
  Stateful::refresh(copy);
  if constexpr (HasInputRange<Layer>) copy.set_input_range(layer.input_range());
  return copy;
}

}  // namespace spvox::detail
