// Layers applied one after another.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spvox/nn/projection.hpp"

namespace spvox {
namespace detail {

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
/// the one before, another `Sequential` included, and its keys start with its position.
///
/// A batch norm, a ReLU or leaky ReLU, or both after a convolution or a `Linear` run in its
/// epilogue.
template <class... Layers>
class Sequential {
 public:
  explicit Sequential(Layers... layers) : layers_(std::move(layers)...) {}

  /// `extra`, such as the target of an inverse convolution, goes to the first layer.
  template <class Input, class... Extra>
  [[nodiscard]] auto operator()(const Input& x, const Extra&... extra) const {
    return run_from<0>(x, extra...);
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
    const auto visit_one = [&]<class Member>(Member& member) {
      if constexpr (detail::HoldsLayers<Member>) visit(std::to_string(position), member);
      ++position;
    };
    std::apply([&](Layers&... layers) { (visit_one(layers), ...); }, layers_);
  }

 private:
  struct End {};

  template <std::size_t Index>
  using Layer = std::tuple_element_t<Index, std::tuple<Layers..., End, End>>;

  template <bool Present, std::size_t Index, class Absent>
  [[nodiscard]] auto layer_or(Absent absent) const {
    if constexpr (Present) {
      return layer<Index>();
    } else {
      return absent;
    }
  }

  /// Takes `x` by value and lets go of it, so that only two outputs are alive at a time.
  template <std::size_t Index, class Input, class... Extra>
  [[nodiscard]] auto run_from(Input x, const Extra&... extra) const {
    if constexpr (Index == sizeof...(Layers)) {
      return x;
    } else if constexpr (std::is_base_of_v<detail::Fusing, Layer<Index>>) {
      constexpr bool norm = detail::is_batch_norm<Layer<Index + 1>>;
      constexpr std::size_t next = Index + 1 + norm;
      constexpr bool activation = std::is_convertible_v<Layer<next>, detail::FusedActivation>;
      auto y =
          layer<Index>()(Input(std::move(x)), extra...,
                         {.norm = layer_or<norm, Index + 1>(std::nullopt),
                          .activation = layer_or<activation, next>(detail::FusedActivation{})});
      return run_from<next + activation>(std::move(y));
    } else {
      auto y = layer<Index>()(Input(std::move(x)), extra...);
      return run_from<Index + 1>(std::move(y));
    }
  }

  std::tuple<Layers...> layers_;
};

}  // namespace spvox
