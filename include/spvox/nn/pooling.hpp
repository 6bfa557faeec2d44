// The pooling layers. They have no parameters, so one layer serves every type and device.
#pragma once

#include <optional>
#include <string_view>

#include "spvox/ops/samples/global_pooling.hpp"
#include "spvox/sparse/geometry.hpp"
#include "spvox/state/model_state.hpp"

namespace spvox {

/// The largest of the active inputs in each window, or NaN if one is.
template <int Dim>
struct SparseMaxPoolOptions {
  Extents<Dim> kernel_size = 2;
  /// With 0 on every axis, it is `kernel_size`.
  Extents<Dim> stride = 0;
  Extents<Dim> padding = 0;
  Extents<Dim> dilation = 1;
  /// Gives `max(0, largest)`, as spconv's `ConvAlgo.Native` does.
  bool clamp_at_zero = false;
  /// Output rows to allocate. With it, the layer does not wait.
  std::optional<int> capacity{};
};

/// The mean of the active inputs in each window.
template <int Dim>
struct SparseAvgPoolOptions {
  Extents<Dim> kernel_size = 2;
  /// With 0 on every axis, it is `kernel_size`.
  Extents<Dim> stride = 0;
  Extents<Dim> padding = 0;
  Extents<Dim> dilation = 1;
  /// Output rows to allocate. With it, the layer does not wait.
  std::optional<int> capacity{};
};

namespace detail {

template <class Options>
Geometry<ConvKind::regular> pooling_geometry(std::string_view name, Options options) {
  if (options.stride == 0) options.stride = options.kernel_size;
  return regular_geometry(name, options);
}

template <int Dim>
Geometry<ConvKind::regular> geometry_of(const SparseMaxPoolOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseMaxPool1d", "SparseMaxPool2d", "SparseMaxPool3d",
                                        "SparseMaxPool4d"};
  return pooling_geometry(names[Dim - 1], options);
}

template <int Dim>
Geometry<ConvKind::regular> geometry_of(const SparseAvgPoolOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseAvgPool1d", "SparseAvgPool2d", "SparseAvgPool3d",
                                        "SparseAvgPool4d"};
  return pooling_geometry(names[Dim - 1], options);
}

template <int Dim>
Reduction reduction_of(const SparseMaxPoolOptions<Dim>& options) {
  return options.clamp_at_zero ? Reduction::clamped_max : Reduction::max;
}

template <int Dim>
Reduction reduction_of(const SparseAvgPoolOptions<Dim>& /*options*/) {
  return Reduction::mean;
}

}  // namespace detail

/// Use it through `SparseMaxPool3d`, `SparseAvgPool3d` and the other aliases below. Its output rows
/// and its pairs are those of a `SparseConv` of the same geometry.
template <template <int> class OptionsFor, int Dim>
class Pooling {
 public:
  using Options = OptionsFor<Dim>;

  explicit Pooling(const Options& options = {})
      : options_(options), geometry_(detail::geometry_of(options)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  /// Built now unless `input` has them cached. Building them waits once, unless there is a
  /// capacity.
  template <class Device>
  [[nodiscard]] IndicePairs<Dim, Device> pairs(const Coordinates<Dim, Device>& input) const {
    return detail::typed<Dim>(geometry_.pairs(detail::untyped(input)));
  }

  /// Waits only as `pairs` does.
  template <detail::OnCoordinates X>
  [[nodiscard]] X operator()(const X& x) const {
    return spvox::pool(x, pairs(x.coordinates()), detail::reduction_of(options_));
  }

 private:
  Options options_;
  detail::Geometry<detail::ConvKind::regular> geometry_;
};

/// Max pooling sends a window's gradient to its first maximum in the order of the taps.
template <template <int> class Options, int Dim, class T, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    const Pooling<Options, Dim>& layer, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  const std::string_view name = detail::geometry_of(layer.options()).name;
  check_reachable(name, "the input is", x.device(), "the gradient is", gradient.device());
  auto result = detail::allocate_like(x);
  detail::pool_backward_as(name, x, detail::untyped(layer.pairs(x.coordinates())),
                           detail::reduction_of(layer.options()), gradient, result);
  return result;
}

template <int Dim>
using SparseMaxPool = Pooling<SparseMaxPoolOptions, Dim>;
using SparseMaxPool1d = SparseMaxPool<1>;
using SparseMaxPool2d = SparseMaxPool<2>;
using SparseMaxPool3d = SparseMaxPool<3>;
using SparseMaxPool4d = SparseMaxPool<4>;

template <int Dim>
using SparseAvgPool = Pooling<SparseAvgPoolOptions, Dim>;
using SparseAvgPool1d = SparseAvgPool<1>;
using SparseAvgPool2d = SparseAvgPool<2>;
using SparseAvgPool3d = SparseAvgPool<3>;
using SparseAvgPool4d = SparseAvgPool<4>;

/// `[batch_size, channels]`: the largest of each sample's rows, or zeros if it has none.
struct SparseGlobalMaxPool {
  template <detail::OnCoordinates X>
  [[nodiscard]] auto operator()(const X& x) const {
    return spvox::global_pool(x, Reduction::max);
  }
};

template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    SparseGlobalMaxPool /*layer*/, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  return global_pool_backward(x, Reduction::max, gradient);
}

/// `[batch_size, channels]`: the mean of each sample's rows, or zeros if it has none.
struct SparseGlobalAvgPool {
  template <detail::OnCoordinates X>
  [[nodiscard]] auto operator()(const X& x) const {
    return spvox::global_pool(x, Reduction::mean);
  }
};

template <class T, int Dim, class Device>
[[nodiscard]] Tensor<T, 2, Device> backward(
    SparseGlobalAvgPool /*layer*/, const SparseTensor<T, Dim, Device>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient) {
  return global_pool_backward(x, Reduction::mean, gradient);
}

namespace detail {

template <template <int> class Options, int Dim>
inline constexpr bool has_only_options<Pooling<Options, Dim>> = true;

}  // namespace detail
}  // namespace spvox
