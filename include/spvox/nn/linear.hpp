// A fully connected layer.
#pragma once

#include <cstdint>
#include <string>

#include "spvox/nn/projection.hpp"

namespace spvox {

struct LinearOptions {
  int in_channels = 0;
  int out_channels = 0;
  bool bias = true;
  /// For the initial parameters, which are the same on both devices.
  std::uint64_t seed = 0;
};

/// Multiplies each row by `weight()`, which is `[out_channels, in_channels]` in every checkpoint
/// layout. It runs the convolution's kernel, with no pairs.
template <class T, DevicePolicy Device>
class Linear : public detail::Projection<T, 2, Device> {
 public:
  using Options = LinearOptions;

  Linear(const Device& device, const Options& options)
      : detail::Projection<T, 2, Device>(
            "Linear", device,
            detail::checked_filter("Linear", 1, options.in_channels, options.out_channels, 1),
            {options.out_channels, options.in_channels}, options.bias,
            detail::Random(options.seed)),
        options_(options) {}

  /// A layer of another device does not compile.
  template <class Other>
  Linear(const Linear<T, Other>& other)
      : Linear(detail::if_same_device<Device, Other, Linear>(other)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  template <DevicePolicy Target>
  [[nodiscard]] Linear<T, Target> to(const Target& target) const {
    return this->copied_into(Linear<T, Target>(target, options_));
  }

  template <FeatureRows X>
  [[nodiscard]] detail::Like<X> operator()(const X& x,
                                           const Fused<detail::Like<X>>& fused = {}) const {
    if constexpr (detail::require_input<T, Device, X>) {
      detail::RowOperands operands("Linear", x);
      const detail::Epilogue<T> epilogue = this->prepare(operands, fused);
      const Tensor<T, 2, Device> features(x.device(), {operands.rows.capacity, epilogue.channels});
      return this->project(operands, nullptr, epilogue, fused, detail::like(x, features));
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x,
                                const Fused<Tracked<detail::Like<X>, S>>& fused = {}) const {
    return record(*this, x, fused);
  }

 private:
  friend detail::Stateful;

  void load(detail::StateReader& reader, const std::string& prefix) {
    this->load_as(detail::StoredWeight(this->weight().shape()), reader, prefix);
  }

  void save(StateDict& dict, WeightLayout /*layout*/, const std::string& prefix) const {
    this->save_as(detail::StoredWeight(this->weight().shape()), dict, prefix);
  }

  Options options_;
};

}  // namespace spvox
