// The convolution layers.
#pragma once

#include <type_traits>

#include "spvox/nn/conv_options.hpp"
#include "spvox/nn/minkowski_options.hpp"
#include "spvox/nn/weighted_layer.hpp"

namespace spvox {

/// Use it through `SubMConv3d`, `SparseConv3d` and the other aliases below.
///
/// `weight()` is `[out_channels, kernel_size..., in_channels / groups]`, and the bias goes to
/// active outputs only. A layer of one tap, with stride 1 and no padding, builds no pairs and keeps
/// its input's coordinates.
template <template <int> class OptionsFor, class T, int Dim, DevicePolicy Device>
class Convolution : public detail::WeightedLayer<T, Dim + 2, Device> {
  using Sparse = SparseTensor<T, Dim, Device>;
  using Cells = Coordinates<Dim, Device>;
  using Geometry = decltype(detail::geometry_of(OptionsFor<Dim>{}));
  static constexpr bool inverse = std::is_same_v<OptionsFor<Dim>, SparseInverseConvOptions<Dim>>;
  static constexpr bool takes_target =
      inverse || std::is_same_v<Geometry, detail::MinkowskiGeometry>;

 public:
  using Options = OptionsFor<Dim>;

  Convolution(const Device& device, const Options& options)
      : Convolution(device, options, detail::geometry_of(options)) {}

  /// A layer of another device does not compile.
  template <class Other>
  Convolution(const Convolution<OptionsFor, T, Dim, Other>& other)
      : Convolution(detail::if_same_device<Device, Other, Convolution>(other)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  template <DevicePolicy Target>
  [[nodiscard]] Convolution<OptionsFor, T, Dim, Target> to(const Target& target) const {
    return detail::with_int8_of(
        detail::with_tensors_of(Convolution<OptionsFor, T, Dim, Target>(target, options_), *this),
        *this);
  }

  /// The pairs that this layer uses on `input`, built now unless `input` has them cached. Building
  /// them waits once if the layer finds new rows and has no capacity, and otherwise never.
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Cells& input) const
    requires(!inverse)
  {
    return detail::typed<Dim>(find_pairs(input));
  }

  /// The pairs onto `target`. An inverse convolution throws `InvalidArgument` unless one
  /// `SparseConv` or pooling layer of this kernel size made `input` from `target`.
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Cells& input, const Cells& target) const
    requires takes_target
  {
    return detail::typed<Dim>(find_pairs(input, target));
  }

  /// Runs on the device of `x`. Waits only as `pairs` does.
  [[nodiscard]] Sparse operator()(const Sparse& x, const Fused<Sparse>& fused = {}) const
    requires(!inverse)
  {
    return this->forward(x, [&] { return find_pairs(x.coordinates()); }, fused);
  }

  /// Another feature type does not compile.
  template <class U, class Other>
    requires(!std::is_same_v<U, T>)
  [[nodiscard]] Sparse operator()(const SparseTensor<U, Dim, Other>& /*x*/,
                                  const Fused<Sparse>& /*fused*/ = {}) const {
    static_assert(detail::require_input<T, Device, SparseTensor<U, Dim, Other>>);
  }

  /// With its output on `target`. An inverse convolution needs one, and a Minkowski layer may have
  /// one.
  [[nodiscard]] Sparse operator()(const Sparse& x, const Cells& target,
                                  const Fused<Sparse>& fused = {}) const
    requires takes_target
  {
    return this->forward(x, [&] { return find_pairs(x.coordinates(), target); }, fused);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x,
                                const Fused<Tracked<detail::ResultFor<X>, S>>& fused = {}) const
    requires(!inverse)
  {
    return detail::record_with_steps(*this, x, fused);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x, const Cells& target,
                                const Fused<Tracked<detail::ResultFor<X>, S>>& fused = {}) const
    requires takes_target
  {
    return detail::record_with_steps(*this, x, fused, target);
  }

 private:
  Convolution(const Device& device, const Options& options, const Geometry& geometry)
      : Convolution(
            device, options, geometry,
            detail::checked_filter(geometry.name, geometry.window.checked_taps(geometry.name),
                                   options.in_channels, options.out_channels, options.groups)) {}

  Convolution(const Device& device, const Options& options, const Geometry& geometry,
              const detail::FilterShape& filter)
      : detail::WeightedLayer<T, Dim + 2, Device>(
            geometry.name, device, filter, weight_shape(options), role_of(geometry.window, filter),
            options.bias, detail::Random(options.seed)),
        options_(options),
        geometry_(geometry) {}

  template <class... Both>
  [[nodiscard]] detail::Pairs<Device> find_pairs(const Both&... cells) const {
    auto found = geometry_.pairs(detail::untyped(cells)...);
    if (!inverse && found.window.pointwise()) found.repeated_output = found.repeated_input;
    return found;
  }

  static Shape<Dim + 2> weight_shape(const Options& options) {
    Shape<Dim + 2> shape{options.out_channels};
    for (int axis = 0; axis < Dim; ++axis) shape[1 + axis] = options.kernel_size[axis];
    shape.back() = options.in_channels / options.groups;
    return shape;
  }

  static detail::Role role_of(const detail::Window& window, const detail::FilterShape& filter) {
    if (filter.groups > 1)
      return filter.depthwise() ? detail::Role::depthwise_kernel : detail::Role::kernel;
    return window.kernel.all(1) && window.stride.all(1) ? detail::Role::matrix_kernel
                                                        : detail::Role::kernel;
  }

  Options options_;
  Geometry geometry_;
};

template <class T, int Dim, class Device>
using SubMConv = Convolution<SubMConvOptions, T, Dim, Device>;
template <class T, class Device>
using SubMConv1d = SubMConv<T, 1, Device>;
template <class T, class Device>
using SubMConv2d = SubMConv<T, 2, Device>;
template <class T, class Device>
using SubMConv3d = SubMConv<T, 3, Device>;
template <class T, class Device>
using SubMConv4d = SubMConv<T, 4, Device>;

template <class T, int Dim, class Device>
using SparseConv = Convolution<SparseConvOptions, T, Dim, Device>;
template <class T, class Device>
using SparseConv1d = SparseConv<T, 1, Device>;
template <class T, class Device>
using SparseConv2d = SparseConv<T, 2, Device>;
template <class T, class Device>
using SparseConv3d = SparseConv<T, 3, Device>;
template <class T, class Device>
using SparseConv4d = SparseConv<T, 4, Device>;

template <class T, int Dim, class Device>
using SparseConvTranspose = Convolution<SparseConvTransposeOptions, T, Dim, Device>;
template <class T, class Device>
using SparseConvTranspose1d = SparseConvTranspose<T, 1, Device>;
template <class T, class Device>
using SparseConvTranspose2d = SparseConvTranspose<T, 2, Device>;
template <class T, class Device>
using SparseConvTranspose3d = SparseConvTranspose<T, 3, Device>;
template <class T, class Device>
using SparseConvTranspose4d = SparseConvTranspose<T, 4, Device>;

template <class T, int Dim, class Device>
using SparseInverseConv = Convolution<SparseInverseConvOptions, T, Dim, Device>;
template <class T, class Device>
using SparseInverseConv1d = SparseInverseConv<T, 1, Device>;
template <class T, class Device>
using SparseInverseConv2d = SparseInverseConv<T, 2, Device>;
template <class T, class Device>
using SparseInverseConv3d = SparseInverseConv<T, 3, Device>;
template <class T, class Device>
using SparseInverseConv4d = SparseInverseConv<T, 4, Device>;

template <class T, int Dim, class Device>
using MinkowskiConv = Convolution<MinkowskiConvOptions, T, Dim, Device>;
template <class T, class Device>
using MinkowskiConv1d = MinkowskiConv<T, 1, Device>;
template <class T, class Device>
using MinkowskiConv2d = MinkowskiConv<T, 2, Device>;
template <class T, class Device>
using MinkowskiConv3d = MinkowskiConv<T, 3, Device>;
template <class T, class Device>
using MinkowskiConv4d = MinkowskiConv<T, 4, Device>;

template <class T, int Dim, class Device>
using MinkowskiConvTranspose = Convolution<MinkowskiConvTransposeOptions, T, Dim, Device>;
template <class T, class Device>
using MinkowskiConvTranspose1d = MinkowskiConvTranspose<T, 1, Device>;
template <class T, class Device>
using MinkowskiConvTranspose2d = MinkowskiConvTranspose<T, 2, Device>;
template <class T, class Device>
using MinkowskiConvTranspose3d = MinkowskiConvTranspose<T, 3, Device>;
template <class T, class Device>
using MinkowskiConvTranspose4d = MinkowskiConvTranspose<T, 4, Device>;

/// For `layer(x)` with no fused steps. It finds the pairs as the layer does.
template <template <int> class Options, class T, int Dim, class Device>
[[nodiscard]] LayerGradients<T, Dim + 2, Device> backward(
    const Convolution<Options, T, Dim, Device>& layer,
    const std::type_identity_t<SparseTensor<T, Dim, Device>>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    BackwardOptions wanted = {}) {
  return detail::WeightedBackward::run(
      layer, x, [&] { return detail::untyped(layer.pairs(x.coordinates())); }, gradient, wanted);
}

template <template <int> class Options, class T, int Dim, class Device>
[[nodiscard]] LayerGradients<T, Dim + 2, Device> backward(
    const Convolution<Options, T, Dim, Device>& layer,
    const std::type_identity_t<SparseTensor<T, Dim, Device>>& x,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    BackwardOptions wanted = {}) {
  return detail::WeightedBackward::run(
      layer, x, [&] { return detail::untyped(layer.pairs(x.coordinates(), target)); }, gradient,
      wanted);
}

}  // namespace spvox
