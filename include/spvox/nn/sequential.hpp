// Layers applied one after another.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spvox/nn/convolution.hpp"

namespace spvox {

template <class... Layers>
class Sequential;

namespace detail {

template <class Layer>
inline constexpr bool takes_target = false;
template <class T, int Dim, class Device>
inline constexpr bool takes_target<SparseInverseConv<T, Dim, Device>> = true;
template <class... Layers>
inline constexpr bool takes_target<Sequential<Layers...>> = (takes_target<Layers> || ...);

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
/// the one before, another `Sequential` included, and its keys start with its position. To be
/// saved or trained, a layer that holds any data needs a `for_each_member`, even an empty one.
///
/// A batch norm, a ReLU or leaky ReLU, or both after a convolution or a `Linear` run in its
/// epilogue.
template <class... Layers>
class Sequential {
 public:
  explicit Sequential(Layers... layers) : layers_(std::move(layers)...) {}

  /// If a layer is an inverse convolution, also give the coordinates that it returns to.
  template <class Input, class... Target>
  [[nodiscard]] auto operator()(const Input& x, const Target&... target) const {
    static_assert(
        sizeof...(Target) == detail::takes_target<Sequential>,
        "spvox: give a Sequential the coordinates to return to if, and only if, it has an "
        "inverse convolution; it takes no observer");
    return run_from<0>(x, target...);
  }

  template <std::size_t Index>
  [[nodiscard]] auto& layer() {
    return std::get<Index>(layers_);
  }

  template <std::size_t Index>
  [[nodiscard]] const auto& layer() const {
    return std::get<Index>(layers_);
  }

  /// Layers without parameters are copied.
  template <DevicePolicy Target>
  [[nodiscard]] auto to(const Target& target) const {
    return std::apply(
        [&](const Layers&... layers) {
          return Sequential<decltype(detail::moved_to(layers, target))...>(
              detail::moved_to(layers, target)...);
        },
        layers_);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    int position = 0;
    std::apply([&](Layers&... layers) { (visit(std::to_string(position++), layers), ...); },
               layers_);
  }

 private:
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
    if constexpr (sizeof...(Target) > 0 && !detail::takes_target<Layer<Index>>) {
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

  std::tuple<Layers...> layers_;
};

/// `Sequential{inner}` nests it, as with any other layer, and does not copy it.
template <class... Layers>
explicit Sequential(Sequential<Layers...>) -> Sequential<Sequential<Layers...>>;

}  // namespace spvox
