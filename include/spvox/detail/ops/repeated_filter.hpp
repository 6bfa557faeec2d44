// Convolution onto rows that share cells.
//
// It runs on the sums of the cells. At the centre of a submanifold window each row reads itself and
// not that sum, so a layer of one tap on their difference follows.
#pragma once

#include <cstdint>

#include "spvox/detail/ops/repeated_rows.hpp"
#include "spvox/ops/window/packed_weight.hpp"

namespace spvox::detail {

/// Copies a centre tap into a weight, `[outputs, taps, inputs]`.
template <class T>
struct CopyCentre {
  FilterShape shape;
  const T* centre;
  T* weight;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t line = i / shape.group_inputs * shape.taps + shape.taps / 2;
    weight[line * shape.group_inputs + i % shape.group_inputs] = centre[i];
  }
};

/// What a product of cells needs to reach the rows of its output.
template <class T, class Device>
struct RepeatedOutput {
  const CellSet<Device>* rows;  // or null, and then the cells are its rows
  /// The rows that its input is the sum of, if the window is submanifold.
  Matrix<const T> own{};
};

/// A `product` may take the place of the weight's own.
template <class T, class Device>
void filter_onto_rows(const Device& device, const WeightState<T, Device>& weight,
                      Orientation orientation, const FilterProduct<T, Device>* product,
                      ConvProblem<TypesOf<T>, Device> problem,
                      const RepeatedOutput<T, Device>& output) {
  const auto apply = [&] {
    if (product) return product->apply(device, weight.filter, problem);
    weight.apply(device, orientation, problem);
  };
  if (!output.rows) return apply();

  const Epilogue<T> steps = problem.epilogue;
  const int channels = steps.channels;
  const auto plain = [&](const Tensor<T, 2, Device>& target) {
    return Epilogue<T>{.channels = static_cast<int>(target.extent(1)),
                       .output = target.data(),
                       .unrounded = steps.unrounded};
  };
  const Tensor<T, 2, Device> of_cells(device, {problem.output_rows.capacity, channels});
  problem.epilogue = plain(of_cells);
  apply();
  SpreadCells<T> sums{{of_cells.data(), channels}};
  if (!output.own.data) return spread_cells(device, *output.rows, sums, steps);

  const Rows rows = output.rows->rows.view();
  const Tensor<T, 2, Device> differences(device, {rows.capacity, output.own.pitch});
  const Tensor<T, 2, Device> of_centre(device, {rows.capacity, channels});
  spread_cells(device, *output.rows, SpreadCells<T>{problem.input, -1, output.own},
               plain(differences));
  apply_given<T, Device>(
      device, weight.given(orientation).centre_tap(),
      {nullptr, {differences.data(), output.own.pitch}, rows, rows, plain(of_centre)});
  sums.own = {of_centre.data(), channels};
  spread_cells(device, *output.rows, sums, steps);
}

/// Replaces the centre tap of a weight's `gradient`. `problem` has the rows themselves, and no
/// pairs.
template <class T, class Device>
void centre_gradient(const Device& device, WeightGradientProblem<T, Device> problem,
                     Accumulator<T>* gradient) {
  const FilterShape whole = problem.shape;
  problem.shape.taps = 1;
  const auto centre = allocate<Accumulator<T>>(device, problem.shape.weights());
  weight_gradient(device, problem, centre.get());
  for_each(device, problem.shape.weights(),
           CopyCentre<Accumulator<T>>{whole, centre.get(), gradient});
}

}  // namespace spvox::detail
