// Which input row each output reads through each tap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "spvox/detail/cells/pairs.hpp"
#include "spvox/sparse/coordinates.hpp"

namespace spvox {

/// The indice pairs of one geometry on one set of coordinates, as `submanifold_pairs` and its kin,
/// or a layer's `pairs()`, return them. They are identical on both devices.
///
/// Copies share the pairs, which never change and outlast `Coordinates::release_pairs`.
template <int Dim, DevicePolicy Device>
class IndicePairs {
 public:
  /// Pairs of another device do not compile.
  template <class Other>
  IndicePairs(const IndicePairs<Dim, Other>& other)
      : IndicePairs(detail::if_same_device<Device, Other, IndicePairs>(other)) {}

  [[nodiscard]] const Coordinates<Dim, Device>& input() const { return input_; }
  [[nodiscard]] const Coordinates<Dim, Device>& output() const { return output_; }
  [[nodiscard]] const Extents<Dim>& kernel_size() const { return kernel_size_; }

  /// `[output().capacity(), taps]`: the input row that an output reads through a tap, or -1. Of
  /// rows that share a cell it names the first.
  [[nodiscard]] Tensor<std::int32_t, 2, Device> neighbors() const {
    return detail::neighbors_of(untyped(*this));
  }

  /// The number of pairs, for reports: it waits, and counts on the host.
  [[nodiscard]] std::int64_t count() const {
    return std::ranges::count_if(neighbors().to_vector(), [](int row) { return row >= 0; });
  }

 private:
  friend detail::Access;

  explicit IndicePairs(detail::Pairs<Device> state)
      : state_(std::move(state)),
        input_(detail::typed<Dim>(state_.given_input())),
        output_(detail::typed<Dim>(state_.given_output())),
        kernel_size_(state_.window.kernel.template extents<Dim>()) {}

  detail::Pairs<Device> state_;
  Coordinates<Dim, Device> input_;
  Coordinates<Dim, Device> output_;
  Extents<Dim> kernel_size_;
};

namespace detail {

template <int Dim, class Device>
const Pairs<Device>& untyped(const IndicePairs<Dim, Device>& pairs) {
  require_unmoved("IndicePairs", Access::state(pairs).input.set != nullptr);
  return Access::state(pairs);
}

template <int Dim, class Device>
IndicePairs<Dim, Device> typed(Pairs<Device> pairs) {
  return Access::make<IndicePairs<Dim, Device>>(std::move(pairs));
}

}  // namespace detail
}  // namespace spvox
