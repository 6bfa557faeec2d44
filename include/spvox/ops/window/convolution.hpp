// Convolution over indice pairs, and its gradients.
//
// The input `x` is a sparse tensor on `pairs.input()`, or a tensor `[rows, channels]` of features
// on those cells; a result is of the same kind. Each function runs on the device of `x` and does
// not wait. Tensors that it writes must have memory of their own, unless it says otherwise.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/detail/ops/paired_rows.hpp"
#include "spvox/detail/ops/repeated_filter.hpp"
#include "spvox/ops/fused_steps.hpp"
#include "spvox/ops/window/packed_weight.hpp"

namespace spvox {
namespace detail {

template <class T, class Device>
const WeightState<T, Device>& read_weight(RowOperands<T, Device>& operands,
                                          const PackedWeight<T, Device>& weight) {
  if (operands.input.pitch != weight.in_channels()) {
    fail(operands.operation(), "the input has ", operands.input.pitch,
         " channels but the weight takes ", weight.in_channels(), "; check its shape and groups");
  }
  operands.add("the weights are", weight.device());
  return weight_state(weight);
}

template <class Device>
const Axes& kernel_of(const Pairs<Device>& pairs) {
  return pairs.window.kernel;
}

inline Axes kernel_of(NoPairs /*pairs*/) { return {}; }

inline void require_kernel(std::string_view operation, const std::vector<std::int64_t>& shape,
                           const Axes& kernel) {
  if (std::ranges::equal(std::span(shape).subspan(1, shape.size() - 2), kernel)) return;
  std::vector<std::int64_t> needed{shape.front()};
  needed.insert(needed.end(), kernel.begin(), kernel.end());
  needed.push_back(shape.back());
  fail(operation, "the weight has the shape ", shape, " but this kernel size takes ", needed,
       "; give it [out_channels, kernel..., in_channels / groups]");
}

/// Checks that the weight suits `kernel`, and gives its shape. With a `Rank` of 3 that is
/// `[out, taps, in]`, whatever the kernel's axes.
template <int Rank, class T, class Device>
Shape<Rank> checked_weight_shape(std::string_view operation, const WeightState<T, Device>& weight,
                                 const Axes& kernel) {
  require_kernel(operation, weight.shape, kernel);
  if constexpr (Rank == 3) {
    return {weight.shape.front(), kernel.volume(), weight.shape.back()};
  } else {
    Shape<Rank> shape;
    std::ranges::copy(weight.shape, shape.begin());
    return shape;
  }
}

/// `find_pairs()` is called once every other operand has been checked, since it may launch work.
/// Without an `output`, this allocates one.
template <class X, class T, class Device, class FindPairs>
ResultFor<X> convolve_as(std::string_view operation, const X& x, const FindPairs& find_pairs,
                         const PackedWeight<T, Device>& weight,
                         const FusedSteps<ResultFor<X>>& steps,
                         const OutputRows<X>* output = nullptr,
                         const FilterProduct<T, Device>* product = nullptr) {
  RowOperands operands(operation, x);
  const WeightState<T, Device>& state = read_weight(operands, weight);
  Epilogue<T> epilogue = read_steps<T, Device>(operands, weight.out_channels(), steps);
  epilogue.unrounded = state.unrounded;
  const auto pairs = find_pairs();
  require_kernel(operation, state.shape, kernel_of(pairs));
  const PairedRows<Device> rows = read_pairs(operands, x, pairs);

  const Shape<2> shape{rows.output_rows(), epilogue.channels};
  const OutputRows<X> features = output ? *output : OutputRows<X>(x.device(), shape);
  epilogue.output = operands.write("the output is", features, shape).data;
  auto result = joined_residual(operation, on_output(x, pairs, features), steps);
  const CellSums<T, Device> input(x.device(), rows.repeated_input, operands.input);
  filter_onto_rows<T, Device>(
      x.device(), state, Orientation::forward, product,
      {rows.table, input.matrix, rows.inputs, rows.outputs, epilogue},
      {rows.repeated_output, rows.repeated_input ? operands.input : Matrix<const T>{}});
  return result;
}

template <class T, class Device>
void parameter_gradients(const Device& device, const WeightGradientProblem<T, Device>& problem,
                         const GradientTargets<T>& targets) {
  if (targets.weight) weight_gradient(device, problem, targets.weight);
  if (targets.bias)
    sum_rows(device, problem.output_rows, problem.gradient.pitch, problem.gradient, targets.bias);
}

/// How the input's gradient reads the weight.
template <class Device>
Orientation way_back(const Pairs<Device>& pairs) {
  return pairs.mirrored ? Orientation::transposed_and_mirrored : Orientation::transposed;
}

/// `back` leads from the outputs of `rows` to their inputs. `sums` are those of the `gradient`.
template <class T, class Device>
void input_gradient(const Device& device, const WeightState<T, Device>& weight,
                    Orientation orientation, const PairTable<Device>* back,
                    const PairedRows<Device>& rows, Matrix<const T> gradient, Matrix<const T> sums,
                    Matrix<T> target) {
  const Epilogue<T> store{
      .channels = target.pitch, .output = target.data, .unrounded = weight.unrounded};
  filter_onto_rows<T, Device>(
      device, weight, orientation, nullptr, {back, sums, rows.outputs, rows.inputs, store},
      {rows.repeated_input, rows.repeated_output ? gradient : Matrix<const T>{}});
}

template <class X, class T, int Rank, class Device, class FindPairs>
void convolve_backward_as(std::string_view operation, const X& x, const FindPairs& find_pairs,
                          const PackedWeight<T, Device>& weight, const OutputGradient<X>& gradient,
                          const GradientBuffers<T, Rank, Device>& buffers) {
  RowOperands operands(operation, x);
  const WeightState<T, Device>& state = read_weight(operands, weight);
  const Matrix<const T> values = operands.read("the gradient is", gradient);
  const auto pairs = find_pairs();
  const PairedRows<Device> rows = read_pairs(operands, x, pairs);
  require_gradient_shape(operands, gradient, {rows.output_rows(), weight.out_channels()});
  const GradientTargets<T> targets = write_gradients(
      operands, buffers, checked_weight_shape<Rank>(operation, state, kernel_of(pairs)));

  const Device& device = x.device();
  const FilterShape& shape = state.filter.shape;
  const CellSums<T, Device> input(device, targets.weight ? rows.repeated_input : nullptr,
                                  operands.input);
  const CellSums<T, Device> sums(device, rows.repeated_output, values);
  parameter_gradients<T, Device>(
      device, {rows.table, shape, input.matrix, rows.inputs, sums.matrix, rows.outputs}, targets);
  if (targets.weight && rows.repeated_input && rows.repeated_output) {
    const Rows all{rows.output_rows()};
    centre_gradient<T, Device>(device, {nullptr, shape, operands.input, all, values, all},
                               targets.weight);
  }
  if (!targets.input.data) return;
  const PairTable<Device>* back = rows.table;
  Orientation orientation = Orientation::transposed;
  if constexpr (!std::is_same_v<decltype(pairs), const NoPairs>) {
    orientation = way_back(pairs);
    if (!pairs.mirrored) back = read_reversed(operands, pairs);
  }
  input_gradient(device, state, orientation, back, rows, values, sums.matrix, targets.input);
}

}  // namespace detail

/// For each output of `pairs`, the sum over its taps of the input row times that tap's weights, and
/// then `steps`.
template <FeatureRows X, int Dim, class Other, class T, class Device>
[[nodiscard]] detail::ResultFor<X> convolve(const X& x, const IndicePairs<Dim, Other>& pairs,
                                            const PackedWeight<T, Device>& weight,
                                            const FusedSteps<detail::ResultFor<X>>& steps = {}) {
  if constexpr (detail::require_input<T, Device, X> && detail::require_same_device<Device, Other>) {
    return detail::convolve_as(
        "convolve", x, [&] { return detail::untyped(pairs); }, weight, steps);
  }
}

/// Writes that result to `output`, `[pairs.output().capacity(), out_channels]`.
template <FeatureRows X, int Dim, class Other, class T, class Device>
void convolve_into(const X& x, const IndicePairs<Dim, Other>& pairs,
                   const PackedWeight<T, Device>& weight, const detail::OutputRows<X>& output,
                   const FusedSteps<detail::ResultFor<X>>& steps = {}) {
  if constexpr (detail::require_input<T, Device, X> && detail::require_same_device<Device, Other>) {
    detail::convolve_as(
        "convolve_into", x, [&] { return detail::untyped(pairs); }, weight, steps, &output);
  }
}

/// The gradients of `convolve` with a bias and no other step. That of the input builds the reversed
/// pairs, unless they are cached or submanifold.
template <FeatureRows X, int Dim, class Other, class T, class Device>
[[nodiscard]] LayerGradients<T, Dim + 2, Device> convolve_backward(
    const X& x, const IndicePairs<Dim, Other>& pairs, const PackedWeight<T, Device>& weight,
    const detail::OutputGradient<X>& gradient, BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X> && detail::require_same_device<Device, Other>) {
    constexpr std::string_view name = "convolve_backward";
    const auto shape = detail::checked_weight_shape<Dim + 2>(name, detail::weight_state(weight),
                                                             pairs.kernel_size());
    return detail::new_gradients<Dim + 2>(x, shape, wanted, [&](const auto& buffers) {
      detail::convolve_backward_as(
          name, x, [&] { return detail::untyped(pairs); }, weight, gradient, buffers);
    });
  }
}

template <FeatureRows X, int Dim, class Other, class T, class Device>
void convolve_backward_into(const X& x, const IndicePairs<Dim, Other>& pairs,
                            const PackedWeight<T, Device>& weight,
                            const detail::OutputGradient<X>& gradient,
                            const detail::BuffersFor<X, Dim + 2>& buffers) {
  if constexpr (detail::require_input<T, Device, X> && detail::require_same_device<Device, Other>) {
    detail::convolve_backward_as(
        "convolve_backward_into", x, [&] { return detail::untyped(pairs); }, weight, gradient,
        buffers);
  }
}

}  // namespace spvox
