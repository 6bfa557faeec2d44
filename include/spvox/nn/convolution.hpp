// The convolution layers.
#pragma once

#include <string>
#include <type_traits>

#include "spvox/nn/conv_options.hpp"
#include "spvox/nn/projection.hpp"
#include "spvox/ops/indice_pairs.hpp"

namespace spvox {

/// Use it through `SubMConv3d`, `SparseConv3d` and the other aliases below.
///
/// `weight()` is `[out_channels, kernel_size..., in_channels / groups]`, and the bias goes to
/// active outputs only. A layer of one tap, with stride 1 and no padding, builds no pairs and keeps
/// its input's coordinates.
template <template <int> class OptionsFor, class T, int Dim, DevicePolicy Device>
class Convolution : public detail::Projection<T, Dim + 2, Device> {
  using Sparse = SparseTensor<T, Dim, Device>;
  using Cells = Coordinates<Dim, Device>;
  using Geometry = decltype(detail::geometry_of(OptionsFor<Dim>{}));
  static constexpr bool inverse = Geometry::kind == detail::ConvKind::inverse;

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
    return this->copied_into(Convolution<OptionsFor, T, Dim, Target>(target, options_));
  }

  /// The pairs that this layer uses on `input`, built now unless `input` has them cached. Building
  /// them waits once if the layer finds new rows and has no capacity, and otherwise never.
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Cells& input) const
    requires(!inverse)
  {
    return geometry_.pairs(input);
  }

  /// Those of an inverse convolution. Throws `InvalidArgument` unless one `SparseConv` or pooling
  /// layer of this kernel size made `input` from `target`.
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Cells& input, const Cells& target) const
    requires inverse
  {
    return detail::inverse_pairs(geometry_.name, input, target, geometry_.window);
  }

  /// Runs on the device of `x`. Waits only as `pairs` does.
  [[nodiscard]] Sparse operator()(const Sparse& x, const Fused<Sparse>& fused = {}) const
    requires(!inverse)
  {
    return run(x, fused);
  }

  /// Another feature type does not compile.
  template <class U, class Other>
    requires(!std::is_same_v<U, T>)
  [[nodiscard]] Sparse operator()(const SparseTensor<U, Dim, Other>& /*x*/,
                                  const Fused<Sparse>& /*fused*/ = {}) const {
    static_assert(detail::require_input<T, Device, SparseTensor<U, Dim, Other>>);
  }

  /// An inverse convolution, whose output is on `target`.
  [[nodiscard]] Sparse operator()(const Sparse& x, const Cells& target,
                                  const Fused<Sparse>& fused = {}) const
    requires inverse
  {
    return run(x, fused, target);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x,
                                const Fused<Tracked<detail::Like<X>, S>>& fused = {}) const
    requires(!inverse)
  {
    return record(*this, x, fused);
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x, const Cells& target,
                                const Fused<Tracked<detail::Like<X>, S>>& fused = {}) const
    requires inverse
  {
    return record(*this, x, fused, target);
  }

 private:
  friend detail::Stateful;

  Convolution(const Device& device, const Options& options, const Geometry& geometry)
      : Convolution(
            device, options, geometry,
            detail::checked_filter(geometry.name, geometry.window.taps(), options.in_channels,
                                   options.out_channels, options.groups)) {}

  Convolution(const Device& device, const Options& options, const Geometry& geometry,
              const detail::FilterShape& filter)
      : detail::Projection<T, Dim + 2, Device>(geometry.name, device, filter, weight_shape(options),
                                               options.bias, detail::Random(options.seed)),
        options_(options),
        geometry_(geometry) {}

  static Shape<Dim + 2> weight_shape(const Options& options) {
    Shape<Dim + 2> shape{options.out_channels};
    for (int axis = 0; axis < Dim; ++axis) shape[1 + axis] = options.kernel_size[axis];
    shape.back() = options.in_channels / options.groups;
    return shape;
  }

  template <class... Target>
  [[nodiscard]] Sparse run(const Sparse& x, const Fused<Sparse>& fused,
                           const Target&... target) const {
    detail::RowOperands operands(geometry_.name, x);
    const detail::Epilogue<T> epilogue = this->prepare(operands, fused);
    const IndicePairs<Dim, Device> built = pairs(x.coordinates(), target...);
    const Tensor<T, 2, Device> features(x.device(), {built.output().capacity(), epilogue.channels});
    return this->project(operands, detail::Access::state(built).get(), epilogue, fused,
                         Sparse(features, built.output()));
  }

  [[nodiscard]] detail::StoredWeight stored_as(WeightLayout layout) const {
    const detail::Window<Dim>& window = geometry_.window;
    const bool plain_matrix = window.taps() == 1 && window.stride == 1 && options_.groups == 1;
    return {layout, this->weight().shape(), plain_matrix};
  }

  void load(detail::StateReader& reader, const std::string& prefix) {
    this->load_as(stored_as(reader.layout), reader, prefix);
  }

  void save(StateDict& dict, WeightLayout layout, const std::string& prefix) const {
    this->save_as(stored_as(layout), dict, prefix);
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

}  // namespace spvox
