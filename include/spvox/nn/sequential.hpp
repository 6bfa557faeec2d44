// Layers applied one after another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/nn/convolution.hpp"

namespace spvox {

template <class... Layers>
class Sequential;

/// A layer of a `Sequential`, with the name that its keys start with.
template <class Layer>
struct Named {
  explicit Named(std::string own_name, Layer own_layer)
      : name(std::move(own_name)), layer(std::move(own_layer)) {}

  std::string name;
  Layer layer;
};

namespace detail {

template <class Layer>
inline constexpr bool takes_target = false;
template <class T, int Dim, class Device>
inline constexpr bool takes_target<SparseInverseConv<T, Dim, Device>> = true;
template <class... Layers>
inline constexpr bool takes_target<Sequential<Layers...>> = (takes_target<Layers> || ...);

/// Such a layer also runs without one, and then makes new cells.
template <class Layer>
inline constexpr bool accepts_target = takes_target<Layer>;
template <class T, int Dim, class Device>
inline constexpr bool accepts_target<MinkowskiConvTranspose<T, Dim, Device>> = true;
template <class... Layers>
inline constexpr bool accepts_target<Sequential<Layers...>> = (accepts_target<Layers> || ...);

template <class Layer>
inline constexpr bool is_named = false;
template <class Layer>
inline constexpr bool is_named<Named<Layer>> = true;

template <class Layer>
inline constexpr bool is_batch_norm = false;
template <class T, class Device>
inline constexpr bool is_batch_norm<BatchNorm1d<T, Device>> = true;

template <class Layer, class Target>
auto moved_to(const Layer& layer, const Target& target) {
  if constexpr (requires { layer.to(target); }) {
    return layer.to(target);
  } else {
    static_assert(!HoldsLayers<Layer>,
                  "spvox: give this layer a to(device) that moves its members");
    return layer;
  }
}

}  // namespace detail

/// `Sequential net{conv, norm, ReLU{}}`. A layer is anything that can be called on the output of
/// the one before, another `Sequential` included, and its keys start with its position, or
/// with its name in `Sequential{Named("conv", conv), ...}`. To be
/// saved or trained, a layer that holds any data needs a `for_each_member`, even an empty one.
///
/// A batch norm, a ReLU or leaky ReLU, or both after a convolution or a `Linear` run in its
/// epilogue.
template <class... Layers>
class Sequential {
  static_assert(!(detail::is_named<Layers> || ...),
                "spvox: name all layers of a Sequential, or none");

 public:
  explicit Sequential(Layers... layers) : state_{{std::move(layers)...}, {}} {}

  explicit Sequential(Named<Layers>... members)
    requires(sizeof...(Layers) > 0)
      : state_{{std::move(members.layer)...}, {members.name...}} {
    for (const std::string& name : state_.names) {
      if (name.empty() || std::ranges::count(state_.names, name) > 1)
        detail::fail("Sequential", "each layer needs a name of its own, got ", state_.names);
    }
  }

  /// If a layer is an inverse convolution, also give the coordinates that it returns to. A
  /// `MinkowskiConvTranspose` takes them too.
  template <class Input, class... Target>
  [[nodiscard]] auto operator()(const Input& x, const Target&... target) const {
    static_assert(
        sizeof...(Target) == 0 ? !detail::takes_target<Sequential>
                               : sizeof...(Target) == 1 && detail::accepts_target<Sequential>,
        "spvox: give a Sequential the coordinates to return to if, and only if, it has an "
        "inverse convolution; it takes no observer");
    return run_from<0>(x, target...);
  }

  template <std::size_t Index>
  [[nodiscard]] auto& layer() {
    return std::get<Index>(state_.layers);
  }

  template <std::size_t Index>
  [[nodiscard]] const auto& layer() const {
    return std::get<Index>(state_.layers);
  }

  /// Layers without parameters are copied.
  template <DevicePolicy Target>
  [[nodiscard]] auto to(const Target& target) const {
    const auto move = [&](const auto& one) { return detail::moved_to(one, target); };
    return detail::Access::make<
        Sequential<decltype(detail::moved_to(std::declval<const Layers&>(), target))...>>(
        std::in_place, state_, move);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    std::size_t position = 0;
    [[maybe_unused]] const auto next_name = [&] {
      return state_.names.empty() ? std::to_string(position++) : state_.names[position++];
    };
    std::apply([&](Layers&... layers) { (visit(next_name(), layers), ...); }, state_.layers);
  }

 private:
  friend detail::Access;

  struct State {
    std::tuple<Layers...> layers;
    std::vector<std::string> names;
  };

  /// With `change(layer)` of each layer of another.
  template <class Other, class Change>
  Sequential(std::in_place_t /*unused*/, const Other& other, const Change& change)
      : state_{std::apply(
                   [&](const auto&... layers) { return std::tuple<Layers...>(change(layers)...); },
                   other.layers),
               other.names} {}

  struct End {};

  template <std::size_t Index>
  using Layer = std::tuple_element_t<Index, std::tuple<Layers..., End, End>>;

  template <std::size_t Index>
  static constexpr bool fusing = std::is_base_of_v<detail::Fusing, Layer<Index>>;
  template <std::size_t Index>
  static constexpr bool fuses_norm = fusing<Index> && detail::is_batch_norm<Layer<Index + 1>>;
  template <std::size_t Index>
  static constexpr bool fuses_activation =
      fusing<Index> &&
      std::is_convertible_v<Layer<Index + 1 + fuses_norm<Index>>, detail::FusedActivation>;

  template <bool Present, std::size_t Index, class Absent>
  [[nodiscard]] auto layer_or(Absent absent) const {
    if constexpr (Present) {
      return layer<Index>();
    } else {
      return absent;
    }
  }

  /// Runs one layer, with the steps that it can fuse.
  template <std::size_t Index, class Input, class... Target>
  [[nodiscard]] auto run_one(const Input& x, const Target&... target) const {
    if constexpr (sizeof...(Target) > 0 && !detail::accepts_target<Layer<Index>>) {
      return run_one<Index>(x);
    } else if constexpr (fusing<Index>) {
      constexpr std::size_t last = Index + 1 + fuses_norm<Index>;
      return layer<Index>()(x, target...,
                            {layer_or<fuses_norm<Index>, Index + 1>(std::nullopt), std::nullopt,
                             layer_or<fuses_activation<Index>, last>(detail::FusedActivation{})});
    } else {
      return layer<Index>()(x, target...);
    }
  }

  /// Takes `x` by value and lets go of it, so that only two outputs are alive at a time.
  template <std::size_t Index, class Input, class... Target>
  [[nodiscard]] auto run_from(Input x, const Target&... target) const {
    if constexpr (Index == sizeof...(Layers)) {
      return x;
    } else {
      auto y = run_one<Index>(Input(std::move(x)), target...);
      return run_from<Index + 1 + fuses_norm<Index> + fuses_activation<Index>>(std::move(y),
                                                                               target...);
    }
  }

  State state_;
};

template <class First, class... Rest>
explicit Sequential(Named<First>, Named<Rest>...) -> Sequential<First, Rest...>;

/// `Sequential{inner}` nests it, as with any other layer, and does not copy it.
template <class... Layers>
explicit Sequential(Sequential<Layers...>) -> Sequential<Sequential<Layers...>>;

}  // namespace spvox
