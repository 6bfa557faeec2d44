// The convolution layers.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/core/sparse_tensor.hpp"
#include "spvox/nn/activation.hpp"
#include "spvox/nn/batch_norm.hpp"
#include "spvox/nn/conv_options.hpp"
#include "spvox/nn/parameter.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/nn/weight_layout.hpp"
#include "spvox/ops/filter.hpp"
#include "spvox/ops/indice_pairs.hpp"

namespace spvox {

/// Steps that a convolution applies to its sums before it stores them, in this order. They cost no
/// pass over memory, and `Half` features are rounded once.
template <class T, int Dim, DevicePolicy Device>
struct Fused {
  std::optional<BatchNorm1d<T, Device>> norm{};
  /// On the output's own coordinates, with the output's channels.
  std::optional<SparseTensor<T, Dim, Device>> residual{};
  /// An activation layer, such as `ReLU{}`.
  detail::FusedActivation activation{};
};

/// Use it through `SubMConv3d`, `SparseConv3d` and the other aliases below.
///
/// Parameters are kept in `Accumulator<T>` and start uniform in `±1 / sqrt(taps * in_channels)`.
/// The bias goes to active outputs only.
template <template <int> class OptionsFor, class T, int Dim, DevicePolicy Device>
class Convolution : public detail::Stateful {
  using Sum = Accumulator<T>;

 public:
  using Options = OptionsFor<Dim>;
  using Fused = spvox::Fused<T, Dim, Device>;
  /// `[out_channels, kernel_size..., in_channels]`.
  using Weight = Tensor<const Sum, Dim + 2, Device>;
  /// `[out_channels]`.
  using Bias = Tensor<const Sum, 1, Device>;

  Convolution(const Device& device, const Options& options)
      : options_(options),
        geometry_(detail::geometry_of(options)),
        shape_{geometry_.window.taps(),
               detail::checked_channels(geometry_.name, "in_channels", options.in_channels),
               detail::checked_channels(geometry_.name, "out_channels", options.out_channels)},
        weight_(device, weight_shape()) {
    detail::Random random(options.seed);
    const double bound = 1 / std::sqrt(static_cast<double>(shape_.taps) * shape_.in_channels);
    adopt({device, weight_.shape(), random.uniform<Sum>(weight_.size(), bound)});
    if (options.bias) bias_ = bias_from(random.uniform<Sum>(shape_.out_channels, bound));
  }

  /// A layer of another device does not compile.
  template <class Other>
  Convolution(const Convolution<OptionsFor, T, Dim, Other>& other)
      : Convolution(detail::if_same_device<Device, Other, Convolution>(other)) {}

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Weight& weight() const { return weight_; }
  [[nodiscard]] const std::optional<Bias>& bias() const { return bias_; }

  /// Copies `weight`.
  void set_weight(const Weight& weight) {
    adopt(detail::replacement(geometry_.name, "weight", weight_, weight));
  }

  /// Copies `bias`.
  void set_bias(const Bias& bias) {
    if (!bias_) detail::fail(geometry_.name, "the layer has no bias; build it with .bias = true");
    bias_ = detail::replacement(geometry_.name, "bias", *bias_, bias);
  }

  template <DevicePolicy Target>
  [[nodiscard]] Convolution<OptionsFor, T, Dim, Target> to(const Target& target) const {
    Convolution<OptionsFor, T, Dim, Target> copy(target, options_);
    copy.set_weight(weight_.to(target));
    if (bias_) copy.set_bias(bias_->to(target));
    return copy;
  }

  /// The pairs that this layer uses on `input`, built now unless `input` has them cached. Building
  /// them waits once for a `SparseConv` with no capacity, and otherwise never.
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input) const {
    return detail::indice_pairs(geometry_.name, input, geometry_.window, geometry_.capacity);
  }

  /// Runs on the device of `x`. Waits only as `pairs` does.
  [[nodiscard]] SparseTensor<T, Dim, Device> operator()(const SparseTensor<T, Dim, Device>& x,
                                                        const Fused& fused = {}) const {
    if (x.channels() != shape_.in_channels) {
      detail::fail(geometry_.name, "the input has ", x.channels(), " channels but the layer takes ",
                   shape_.in_channels, "; give it .in_channels = ", x.channels());
    }
    detail::Operands<Device> operands(geometry_.name, x);
    operands.add("the weights are", device());
    detail::Epilogue<T> epilogue{.channels = shape_.out_channels,
                                 .bias = bias_ ? bias_->data() : nullptr,
                                 .activation = fused.activation.kind};
    if (fused.norm) {
      detail::Access::state(*fused.norm)
          .attach(geometry_.name, shape_.out_channels, operands, epilogue);
    }
    if (fused.residual) operands.add("the residual is", fused.residual->features().device());

    const IndicePairs<Dim, Device> built = pairs(x.coordinates());
    const Coordinates<Dim, Device>& output = built.output();
    if (fused.residual) epilogue.residual = checked_residual(*fused.residual, output);
    const Tensor<T, 2, Device> features(x.device(), {output.capacity(), shape_.out_channels});
    epilogue.output = features.data();
    convolve(x.device(), *detail::Access::state(built),
             detail::ConvProblem<T, Device>{shape_, filter_.get(), x.features().data(),
                                            detail::rows_of(x.coordinates()),
                                            detail::rows_of(output), epilogue});
    return {features, output};
  }

 private:
  friend detail::Stateful;

  [[nodiscard]] Shape<Dim + 2> weight_shape() const {
    Shape<Dim + 2> shape{shape_.out_channels};
    for (int axis = 0; axis < Dim; ++axis) shape[1 + axis] = geometry_.window.kernel[axis];
    shape.back() = shape_.in_channels;
    return shape;
  }

  [[nodiscard]] Bias bias_from(const std::vector<Sum>& values) const {
    return {device(), {shape_.out_channels}, values};
  }

  void adopt(const Weight& weight) {
    filter_ = detail::pack_filter<T>(device(), shape_, weight.data());
    weight_ = weight;
  }

  [[nodiscard]] const T* checked_residual(const SparseTensor<T, Dim, Device>& residual,
                                          const Coordinates<Dim, Device>& output) const {
    if (residual.channels() != shape_.out_channels) {
      detail::fail(geometry_.name, "the residual has ", residual.channels(),
                   " channels but the output has ", shape_.out_channels, "; project it first");
    }
    if (!residual.coordinates().same_as(output)) {
      detail::fail(geometry_.name, "the residual is not on the output's coordinates, so its rows ",
                   "may be in another order; derive it from the same input, with SubMConv layers ",
                   "or a SparseConv of the same geometry");
    }
    return residual.features().data();
  }

  [[nodiscard]] detail::StoredWeight stored_as(WeightLayout layout) const {
    return {layout, geometry_.window, shape_.in_channels, shape_.out_channels};
  }

  void load(detail::StateReader& reader, const std::string& prefix) {
    const detail::StoredWeight stored = stored_as(reader.layout);
    adopt({device(), weight_.shape(),
           stored.from_stored(reader.take<Sum>(prefix + "weight", stored.shape()))});
    if (bias_) bias_ = bias_from(reader.take<Sum>(prefix + "bias", {shape_.out_channels}));
  }

  void save(StateDict& dict, WeightLayout layout, const std::string& prefix) const {
    const detail::StoredWeight stored = stored_as(layout);
    dict.tensors.emplace(prefix + "weight",
                         StoredTensor(stored.shape(), stored.to_stored(weight_.to_vector())));
    if (bias_) dict.tensors.emplace(prefix + "bias", *bias_);
  }

  Options options_;
  detail::ConvGeometry<Dim> geometry_;
  detail::FilterShape shape_;
  Weight weight_;
  std::optional<Bias> bias_;
  detail::Filter<T, Device> filter_;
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

}  // namespace spvox
