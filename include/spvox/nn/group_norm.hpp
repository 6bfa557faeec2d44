// The layers that normalise each sample by its own statistics.
#pragma once

#include <type_traits>

#include "spvox/nn/affine_layer.hpp"
#include "spvox/ops/samples/group_norm.hpp"

namespace spvox {

/// Without `affine`, the weight stays 1 and the bias 0, and checkpoints hold neither.
struct GroupNormOptions {
  int channels = 0;
  int groups = 1;
  double eps = 1e-5;
  bool affine = true;
};

/// Each channel is a group. MinkowskiEngine's has an `eps` of 1e-8.
struct InstanceNormOptions {
  int channels = 0;
  double eps = 1e-5;
  bool affine = true;
};

namespace detail {

/// Holds the parameters of `group_norm`.
template <class OwnOptions, class T, DevicePolicy Device>
class SampleNorm : public AffineLayer<OwnOptions, T, Device> {
  static constexpr bool grouped = std::is_same_v<OwnOptions, GroupNormOptions>;
  static constexpr const char* name = grouped ? "GroupNorm" : "InstanceNorm";

 public:
  SampleNorm(const Device& device, const OwnOptions& options)
      : AffineLayer<OwnOptions, T, Device>(name, Role::row, device, options) {
    check_groups(name, options.channels, groups());
  }

  /// A layer of another device does not compile.
  template <class Other>
  SampleNorm(const SampleNorm<OwnOptions, T, Other>& other)
      : SampleNorm(if_same_device<Device, Other, SampleNorm>(other)) {}

  [[nodiscard]] int groups() const {
    if constexpr (grouped)
      return this->options().groups;
    else
      return this->options().channels;
  }

  template <DevicePolicy Target>
  [[nodiscard]] SampleNorm<OwnOptions, T, Target> to(const Target& target) const {
    return with_tensors_of(SampleNorm<OwnOptions, T, Target>(target, this->options()), *this);
  }

  template <class U, int Dim, class Other>
  [[nodiscard]] SparseTensor<U, Dim, Other> operator()(const SparseTensor<U, Dim, Other>& x) const {
    if constexpr (require_input<T, Device, SparseTensor<U, Dim, Other>>)
      return group_norm(x, this->parameters_for(x), groups());
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return this->record(*this, x);
  }
};

}  // namespace detail

template <class T, class Device>
using GroupNorm = detail::SampleNorm<GroupNormOptions, T, Device>;
template <class T, class Device>
using InstanceNorm = detail::SampleNorm<InstanceNormOptions, T, Device>;

template <class Options, class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(
    const detail::SampleNorm<Options, T, Device>& layer, const X& x,
    const detail::OutputGradient<X>& gradient, BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    return group_norm_backward(x, {layer.weight(), layer.bias(), layer.options().eps},
                               layer.groups(), gradient, wanted);
  }
}

}  // namespace spvox
