// Layer normalisation, and its gradients.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/detail/kernel/team_row.hpp"
#include "spvox/ops/rows/norm_parameters.hpp"

namespace spvox {
namespace detail {

/// Takes a row's values to mean 0 and variance 1.
template <class Sum>
struct Standardize {
  Sum mean;
  Sum scale;

  /// A variance taken around the mean keeps its precision where the mean is large.
  template <class Row, class Reader>
  SPVOX_HOST_DEVICE static SPVOX_INLINE Standardize of(const Row& row, const Reader& input,
                                                       Sum eps) {
    const Sum centre = row.mean(input);
    const Sum variance = row.mean(zip<Sum>(SquaredDistance{}, input, Constant<Sum>{centre}));
    return {centre, 1 / std::sqrt(variance + eps)};
  }

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return (x - mean) * scale; }
};

/// Reads a row three times, the last two from cache.
template <class T>
struct NormalizeRow {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<T> output;
  const Sum* weight;  // [channels]
  const Sum* bias;    // [channels]
  Sum eps;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    const auto standard = zip<Sum>(Standardize<Sum>::of(row, input, eps), input);
    row.copy(zip<Sum>(Plus{}, zip<Sum>(Times{}, standard, per_channel(weight)), per_channel(bias)),
             output);
  }
};

template <class T, class Device>
void normalize_rows(const RowOperands<T, Device>& operands, const NormView<Accumulator<T>>& norm,
                    Matrix<T> output) {
  for_each_row<T>(operands.device(), operands.rows, output.pitch,
                  NormalizeRow<T>{operands.input, output, norm.weight, norm.bias,
                                  static_cast<Accumulator<T>>(norm.eps)});
}

template <class Sum>
struct ThroughMoments {
  Sum scale;
  Sum mean_gradient;
  Sum mean_product;

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum gradient, Sum standard) const {
    return scale * (gradient - mean_gradient - standard * mean_product);
  }
};

/// Writes the input's gradient, and leaves each row's moments for the weight's.
template <class T>
struct NormalizeRowBackward {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<const T> gradient;
  const Sum* weight;
  Sum eps;
  Matrix<T> result;  // or null
  Sum* moments;      // [rows, 2]

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    const auto standardize = Standardize<Sum>::of(row, input, eps);
    if (Team::rank() == 0)
      Pack<Sum, 2>{{standardize.mean, standardize.scale}}.store(moments + 2 * index);
    if (!result.data) return;
    const auto standard = zip<Sum>(standardize, input);
    const auto weighted = zip<Sum>(Times{}, gradient, per_channel(weight));
    const ThroughMoments<Sum> through{standardize.scale, row.mean(weighted),
                                      row.mean(zip<Sum>(Times{}, weighted, standard))};
    row.copy(zip<Sum>(through, weighted, standard), result);
  }
};

struct TimesStandardized {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum gradient, Sum x, Sum mean, Sum scale) const {
    return gradient * Standardize<Sum>{mean, scale}(x);
  }
};

template <class T, class Device>
void normalize_rows_backward(const RowOperands<T, Device>& operands,
                             const NormView<Accumulator<T>>& norm, Matrix<const T> gradient,
                             const GradientTargets<T>& targets) {
  using Sum = Accumulator<T>;
  const Device& device = operands.device();
  const Rows rows = operands.rows;
  const int channels = gradient.pitch;
  if (targets.bias) sum_rows(device, rows, channels, gradient, targets.bias);
  if (!targets.input.data && !targets.weight) return;
  const auto moments = allocate<Sum>(device, 2 * std::int64_t{greater(rows.capacity, 1)});
  for_each_row<T>(
      device, rows, channels,
      NormalizeRowBackward<T>{operands.input, gradient, norm.weight, static_cast<Sum>(norm.eps),
                              targets.input, moments.get()});
  if (!targets.weight) return;
  sum_rows(device, rows, channels,
           zip<Sum>(TimesStandardized{}, gradient, operands.input, PerRow<Sum>{moments.get(), 2},
                    PerRow<Sum>{moments.get() + 1, 2}),
           targets.weight);
}

template <class X>
void layer_norm_as(std::string_view operation, const X& x, const ParametersFor<X>& parameters,
                   const OutputRows<X>& output) {
  RowOperands operands(operation, x, InPlace::yes);
  const auto norm = read_norm(operands, parameters, operands.input.pitch);
  normalize_rows(operands, norm, operands.write("the output is", output, operands.shape()));
}

template <class X>
void layer_norm_backward_as(std::string_view operation, const X& x,
                            const ParametersFor<X>& parameters, const OutputGradient<X>& gradient,
                            const BuffersFor<X, 1>& buffers) {
  RowOperands operands(operation, x);
  const auto norm = read_norm(operands, parameters, operands.input.pitch);
  const auto values = read_gradient(operands, gradient, operands.shape());
  normalize_rows_backward(operands, norm, values,
                          write_gradients(operands, buffers, {values.pitch}));
}

}  // namespace detail

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and the biased variance of
/// each row, as PyTorch's `layer_norm`.
template <FeatureRows X>
[[nodiscard]] detail::ResultFor<X> layer_norm(const X& x,
                                              const detail::ParametersFor<X>& parameters) {
  const auto output = detail::allocate_like(x);
  detail::layer_norm_as("layer_norm", x, parameters, output);
  return detail::replace_features(x, output);
}

/// Writes that result to `output`, which may be the features of `x` themselves.
template <FeatureRows X>
void layer_norm_into(const X& x, const detail::ParametersFor<X>& parameters,
                     const detail::OutputRows<X>& output) {
  detail::layer_norm_as("layer_norm_into", x, parameters, output);
}

template <FeatureRows X>
[[nodiscard]] detail::GradientsFor<X, 1> layer_norm_backward(
    const X& x, const detail::ParametersFor<X>& parameters,
    const detail::OutputGradient<X>& gradient, BackwardOptions wanted = {}) {
  return detail::new_gradients<1>(x, parameters.weight.shape(), wanted, [&](const auto& buffers) {
    detail::layer_norm_backward_as("layer_norm_backward", x, parameters, gradient, buffers);
  });
}

template <FeatureRows X>
void layer_norm_backward_into(const X& x, const detail::ParametersFor<X>& parameters,
                              const detail::OutputGradient<X>& gradient,
                              const detail::BuffersFor<X, 1>& buffers) {
  detail::layer_norm_backward_as("layer_norm_backward_into", x, parameters, gradient, buffers);
}

}  // namespace spvox
