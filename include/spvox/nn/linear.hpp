// A fully connected layer.
#pragma once

#include <cstdint>

#include "spvox/nn/weighted_layer.hpp"
#include "spvox/ops/rows/linear.hpp"

namespace spvox {

struct LinearOptions {
  int in_channels = 0;
  int out_channels = 0;
  bool bias = true;
  /// For the initial parameters, which are the same on both devices.
  std::uint64_t seed = 0;
};

/// Multiplies each row by `weight()`, which is `[out_channels, in_channels]` in every checkpoint
/// layout.
template <class T, DevicePolicy Device>
class Linear : public detail::WeightedLayer<T, 2, Device> {
 public:
  using Options = LinearOptions;

  Linear(const Device& device, const Options& options)
      : detail::WeightedLayer<T, 2, Device>(
            "Linear", device,
            detail::checked_filter("Linear", 1, options.in_channels, options.out_channels, 1),
            {options.out_channels, options.in_channels}, detail::Role::parameter, options.bias,
            detail::Random(options.seed)),
        options_(options) {}

  /// A layer of another device does not compile.
  template <class Other>
  Linear(const Linear<T, Other>& other)
      : Linear(detail::if_same_device<Device, Other, Linear>(other)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  template <DevicePolicy Target>
  [[nodiscard]] Linear<T, Target> to(const Target& target) const {
    return detail::with_int8_of(detail::with_tensors_of(Linear<T, Target>(target, options_), *this),
                                *this);
  }

  template <FeatureRows X>
  [[nodiscard]] detail::ResultFor<X> operator()(
      const X& x, const Fused<detail::ResultFor<X>>& fused = {}) const {
    if constexpr (detail::require_input<T, Device, X>) {
      return this->forward(x, detail::no_pairs, fused);
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x,
                                const Fused<Tracked<detail::ResultFor<X>, S>>& fused = {}) const {
    return detail::record_with_steps(*this, x, fused);
  }

 private:
  Options options_;
};

template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 2, Device> backward(const Linear<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    return detail::WeightedBackward::run(layer, x, detail::no_pairs, gradient, wanted);
  }
}

}  // namespace spvox
