// A copy of any model on another device, or for another feature type.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/nn/aggregate.hpp"
#include "spvox/nn/parameter.hpp"
#include "spvox/nn/sequential.hpp"

namespace spvox {
namespace detail {

/// `Of` with every device among its template arguments replaced by `Device`, and every feature type
/// by `U` unless that is `void`.
template <class Of, class U, class Device>
struct Rebind {
  static constexpr bool has_device = DevicePolicy<Of>;
  static constexpr bool is_feature =
      !std::is_void_v<U> && (is_narrow<Of> || std::is_floating_point_v<Of>);
  using type = std::conditional_t<has_device, Device, std::conditional_t<is_feature, U, Of>>;
};

template <class Of, class U, class Device>
using Rebound = typename Rebind<Of, U, Device>::type;

template <template <class...> class Template, class... Arguments, class U, class Device>
  requires(Rebind<Arguments, U, Device>::has_device || ...)
struct Rebind<Template<Arguments...>, U, Device> {
  static constexpr bool has_device = true;
  using type = Template<Rebound<Arguments, U, Device>...>;
};

template <template <class, int, class> class Template, class T, int N, class Own, class U,
          class Device>
struct Rebind<Template<T, N, Own>, U, Device> {
  static constexpr bool has_device = true;
  using type = Template<Rebound<T, U, Device>, N, Device>;
};

template <template <int> class Options, class T, int Dim, class Own, class U, class Device>
struct Rebind<Convolution<Options, T, Dim, Own>, U, Device> {
  static constexpr bool has_device = true;
  using type = Convolution<Options, Rebound<T, U, Device>, Dim, Device>;
};

template <class Element, std::size_t N, class U, class Device>
struct Rebind<std::array<Element, N>, U, Device> {
  static constexpr bool has_device = Rebind<Element, U, Device>::has_device;
  using type = std::array<Rebound<Element, U, Device>, N>;
};

template <class Model>
inline constexpr bool is_sequential = false;
template <class... Layers>
inline constexpr bool is_sequential<Sequential<Layers...>> = true;

/// `copy` with the parameters of `model`.
template <class Copy, class Model>
Copy with_state_of(Copy copy, const Model& model) {
  load_state_dict(copy, state_dict(model, WeightLayout::plain));
  return with_int8_of(std::move(copy), model);
}

template <class U, class Device>
struct Converter {
  const Device& device;

  template <class Model>
  auto operator()(const Model& model) const {
    if constexpr (Rebind<Model, U, Device>::has_device) {
      return make<Rebound<Model, U, Device>>(model);
    } else {
      static_assert(
          !HoldsLayers<Model> || std::is_empty_v<Model> || is_sequential<Model>,
          "spvox: make this model a template on its device, so that it has a type on another");
      return model;
    }
  }

 private:
  template <class Copy, class Model>
  [[nodiscard]] Copy make(const Model& model) const {
    const auto from_members = [&](const auto&... members) { return Copy{(*this)(members)...}; };
    if constexpr (DevicePolicy<Model>) {
      return device;
    } else if constexpr (is_sequential<Model>) {
      return Access::make<Copy>(std::in_place, Access::state(model), *this);
    } else if constexpr (requires { model.template cast<float>().to(device); }) {
      return model.template cast<typename Copy::value_type>().to(device);
    } else if constexpr (requires { *model; }) {
      using Element = std::remove_cvref_t<decltype(*std::declval<Copy>())>;
      if constexpr (requires { model.get(); })
        return model ? Copy(std::make_unique<Element>((*this)(*model))) : Copy();
      else
        return model ? Copy((*this)(*model)) : Copy();
    } else if constexpr (requires { typename std::tuple_size<Model>::type; }) {
      return std::apply(from_members, model);
    } else if constexpr (requires { std::begin(model); }) {
      Copy copy;
      std::ranges::transform(model, std::back_inserter(copy), *this);
      return copy;
    } else if constexpr (std::is_aggregate_v<Model>) {
      return std::apply(from_members, members_of(model));
    } else if constexpr (requires { Copy(device, model.options()); }) {
      return with_state_of(Copy(device, model.options()), model);
    } else {
      static_assert(std::is_constructible_v<Copy, const Device&>,
                    "spvox: give this model a constructor that takes the device, or the device and "
                    "its options()");
      return with_state_of(Copy(device), model);
    }
  }
};

}  // namespace detail

/// A copy of `model` on `device`, and as `convert_model<Half>` for those features. Waits.
///
/// The model is a template on its device, and perhaps its feature type. A layer, a `Sequential`, a
/// plain struct or a container of those is converted member by member. Any other class is built
/// anew, from the device and its `options()` if it has them, and gets the same state dict. Layers
/// in int8 stay so beside `float` and `Half`.
template <class U = void, class Model, DevicePolicy Device>
[[nodiscard]] auto convert_model(const Model& model, const Device& device) {
  return detail::Converter<U, Device>{device}(model);
}

}  // namespace spvox
