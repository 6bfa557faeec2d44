// The pooling layers. They have no parameters, so one layer serves every type and device.
#pragma once

#include <optional>
#include <string_view>

#include "spvox/core/conv_problem.hpp"
#include "spvox/core/reducers.hpp"
#include "spvox/nn/geometry.hpp"
#include "spvox/nn/state.hpp"
#include "spvox/ops/reduce_segments.hpp"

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

template <int Dim, class Options>
Geometry<ConvKind::regular, Dim> pooling_geometry(std::string_view name, Options options) {
  if (options.stride == 0) options.stride = options.kernel_size;
  return regular_geometry<Dim>(name, options);
}

template <int Dim>
Geometry<ConvKind::regular, Dim> geometry_of(const SparseMaxPoolOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseMaxPool1d", "SparseMaxPool2d", "SparseMaxPool3d",
                                        "SparseMaxPool4d"};
  return pooling_geometry<Dim>(names[Dim - 1], options);
}

template <int Dim>
Geometry<ConvKind::regular, Dim> geometry_of(const SparseAvgPoolOptions<Dim>& options) {
  constexpr std::string_view names[] = {"SparseAvgPool1d", "SparseAvgPool2d", "SparseAvgPool3d",
                                        "SparseAvgPool4d"};
  return pooling_geometry<Dim>(names[Dim - 1], options);
}

template <class Sum, int Dim>
Maximizing<Sum> reducer_of(const SparseMaxPoolOptions<Dim>& options) {
  return options.clamp_at_zero ? Maximizing<Sum>{0} : Maximizing<Sum>{};
}

template <class Sum, int Dim>
Summing<Sum> reducer_of(const SparseAvgPoolOptions<Dim>& /*options*/) {
  return {.mean = true};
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
    return geometry_.pairs(input);
  }

  /// Waits only as `pairs` does.
  template <class T, class Device>
  [[nodiscard]] SparseTensor<T, Dim, Device> operator()(
      const SparseTensor<T, Dim, Device>& x) const {
    const detail::RowOperands operands(geometry_.name, x);
    const IndicePairs<Dim, Device> built = pairs(x.coordinates());
    const detail::Rows rows = detail::rows_of(built.output());
    const Tensor<T, 2, Device> features(x.device(), {rows.capacity, x.channels()});
    const detail::ConvProblem<T, Device> problem{
        detail::Access::state(built).get(),
        operands.input,
        operands.rows,
        rows,
        {.channels = x.channels(), .output = features.data()}};
    reduce_windows(x.device(), problem, detail::reducer_of<Accumulator<T>>(options_));
    return {features, built.output()};
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }

 private:
  Options options_;
  detail::Geometry<detail::ConvKind::regular, Dim> geometry_;
};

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
  template <class T, int Dim, class Device>
  [[nodiscard]] Tensor<T, 2, Device> operator()(const SparseTensor<T, Dim, Device>& x) const {
    return detail::reduce_samples("SparseGlobalMaxPool", x, detail::Maximizing<Accumulator<T>>{});
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

/// `[batch_size, channels]`: the mean of each sample's rows, or zeros if it has none.
struct SparseGlobalAvgPool {
  template <class T, int Dim, class Device>
  [[nodiscard]] Tensor<T, 2, Device> operator()(const SparseTensor<T, Dim, Device>& x) const {
    return detail::reduce_samples("SparseGlobalAvgPool", x,
                                  detail::Summing<Accumulator<T>>{.mean = true});
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& x) const {
    return record(*this, x);
  }
};

namespace detail {

template <template <int> class Options, int Dim>
inline constexpr bool has_only_options<Pooling<Options, Dim>> = true;

}  // namespace detail
}  // namespace spvox
