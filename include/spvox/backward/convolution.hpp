// The gradients of the convolutions and of `Linear`.
#pragma once

#include <memory>
#include <string_view>

#include "spvox/backward/gradient.hpp"
#include "spvox/nn/convolution.hpp"
#include "spvox/nn/linear.hpp"
#include "spvox/ops/reduce_segments.hpp"

namespace spvox {
namespace detail {

/// The pairs of a layer, from its `output` back to its `input`. Submanifold pairs come back as they
/// are, for mirrored taps.
template <ConvKind Kind, int Dim, class Device>
std::shared_ptr<const PairTable<Device>> backward_table(const Geometry<Kind, Dim>& geometry,
                                                        const Coordinates<Dim, Device>& input,
                                                        const IndicePairs<Dim, Device>& pairs) {
  const auto& table = Access::state(pairs);
  const Sites<Dim, Device>& from = sites_of(input);
  const Sites<Dim, Device>& to = sites_of(pairs.output());
  if constexpr (Kind == ConvKind::submanifold) {
    return table;
  } else if constexpr (Kind == ConvKind::inverse) {
    return table && from.origin ? origin_table(*from.origin, to, from) : nullptr;
  } else {
    // An inverse convolution finds the same entry.
    return table ? cached_reverse(to, geometry.window.kernel,
                                  [&] { return reverse_pairs(*table, from, to); })
                 : nullptr;
  }
}

/// `reversed()` gives the pairs from the output back to the input.
template <class T, int Rank, class Device, class Reversed>
LayerGradients<T, Rank, Device> project_backward(const Projection<T, Rank, Device>& layer,
                                                 const WeightGradientProblem<T, Device>& problem,
                                                 const Device& device, BackwardOptions wanted,
                                                 Orientation orientation,
                                                 const Reversed& reversed) {
  using Sum = Accumulator<T>;
  LayerGradients<T, Rank, Device> result{
      std::nullopt, {device, layer.weight().shape()}, std::nullopt};
  weight_gradient(device, problem, result.weight.data());
  if (layer.bias()) {
    result.bias =
        sum_rows<Sum>(device, problem.output_rows, problem.gradient.pitch, problem.gradient);
  }
  if (wanted.input) {
    const Tensor<T, 2, Device> input(device, {problem.input_rows.capacity, problem.input.pitch});
    const std::shared_ptr<const PairTable<Device>> table = reversed();
    Filter<T, Device>(device, problem.shape, layer.weight().data(), orientation)
        .apply(device, {table.get(),
                        problem.gradient,
                        problem.output_rows,
                        problem.input_rows,
                        {.channels = problem.input.pitch, .output = input.data()}});
    result.input = input;
  }
  return result;
}

template <class Layer, class T, int Dim, class Device, class... Target>
LayerGradients<T, Dim + 2, Device> convolution_backward(const Layer& layer,
                                                        const SparseTensor<T, Dim, Device>& x,
                                                        const Tensor<const T, 2, Device>& gradient,
                                                        BackwardOptions wanted,
                                                        const Target&... target) {
  const auto& options = layer.options();
  const auto geometry = geometry_of(options);
  RowOperands operands(geometry.name, x);
  operands.require_channels(options.in_channels, "in_channels");
  operands.add("the weights are", layer.device());
  const Matrix<const T> values = operands.read("the gradient is", gradient);
  const IndicePairs<Dim, Device> pairs = layer.pairs(x.coordinates(), target...);
  const Rows output_rows = rows_of(pairs.output());
  require_gradient_shape(operands, gradient, {output_rows.capacity, options.out_channels});

  const FilterShape shape =
      checked_filter(geometry.name, geometry.window.taps(), options.in_channels,
                     options.out_channels, options.groups);
  const bool mirrored = geometry.kind == ConvKind::submanifold;
  return project_backward(
      layer,
      {Access::state(pairs).get(), shape, operands.input, operands.rows, values, output_rows},
      x.device(), wanted, mirrored ? Orientation::transposed_and_mirrored : Orientation::transposed,
      [&] { return backward_table(geometry, x.coordinates(), pairs); });
}

}  // namespace detail

/// For `layer(x)` with no fused steps. It finds the pairs as the layer does.
template <template <int> class Options, class T, int Dim, class Device>
[[nodiscard]] LayerGradients<T, Dim + 2, Device> backward(
    const Convolution<Options, T, Dim, Device>& layer,
    const std::type_identity_t<SparseTensor<T, Dim, Device>>& x,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    BackwardOptions wanted = {}) {
  return detail::convolution_backward(layer, x, gradient, wanted);
}

template <class T, int Dim, class Device>
[[nodiscard]] LayerGradients<T, Dim + 2, Device> backward(
    const SparseInverseConv<T, Dim, Device>& layer,
    const std::type_identity_t<SparseTensor<T, Dim, Device>>& x,
    const std::type_identity_t<Coordinates<Dim, Device>>& target,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    BackwardOptions wanted = {}) {
  return detail::convolution_backward(layer, x, gradient, wanted, target);
}

template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 2, Device> backward(const Linear<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    const LinearOptions& options = layer.options();
    detail::RowOperands operands("Linear", x);
    operands.require_channels(options.in_channels, "in_channels");
    operands.add("the weights are", layer.device());
    const detail::Rows rows = operands.rows;
    const auto values =
        detail::read_gradient(operands, gradient, {rows.capacity, options.out_channels});
    return detail::project_backward(layer,
                                    {nullptr,
                                     {1, 1, options.in_channels, options.out_channels},
                                     operands.input,
                                     rows,
                                     values,
                                     rows},
                                    x.device(), wanted, detail::Orientation::transposed,
                                    [] { return nullptr; });
  }
}

}  // namespace spvox
