// Convolution in int8, as layers and networks share it.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "spvox/core/int8_range.hpp"
#include "spvox/detail/ops/nan_rows.hpp"
#include "spvox/ops/window/packed_weight.hpp"

namespace spvox::detail {

/// A sum of this many products stays within an `int32_t`, with room for shifted inputs.
inline constexpr int max_int8_depth = 1 << 16;

inline bool fits_int8(const FilterShape& shape) {
  return std::int64_t{shape.taps} * shape.group_inputs <= max_int8_depth;
}

inline void require_int8_depth(std::string_view operation, const FilterShape& shape) {
  if (fits_int8(shape)) return;
  fail(operation, shape.taps, " taps of ", shape.group_inputs, " channels are over the ",
       max_int8_depth, " products of an int8 sum; leave this layer in floating point");
}

/// The largest magnitude of each output's weights. One with nothing but zeros gets the least range.
inline std::vector<float> weight_ranges(std::string_view operation, std::span<const float> weight,
                                        int outputs) {
  std::vector<float> ranges(outputs, 1e-30F);
  const std::size_t depth = weight.size() / outputs;
  for (std::size_t i = 0; i < weight.size(); ++i) {
    if (!is_finite(weight[i])) fail(operation, "a weight is ", weight[i], "; load other weights");
    ranges[i / depth] = greater(ranges[i / depth], std::abs(weight[i]));
  }
  return ranges;
}

template <class Device>
struct Int8Filter {
  FilterShape shape;
  Int8Scale input;
  Buffer<const void> packed;
  /// `[2, out_channels]`, rounded up to whole runs: what 1 is in each sum, and then zeros.
  Tensor<const float, 2, Device> units;
};

/// `weight` is `[out_channels, taps, group_inputs]`, on the host, with a range for each output.
template <class Device>
Int8Filter<Device> pack_int8(std::string_view operation, const Device& device,
                             const FilterShape& shape, std::span<const float> weight,
                             std::span<const float> ranges, float input_range) {
  require_int8_depth(operation, shape);
  const Int8Scale input(input_range);
  const std::int64_t pitch = round_up(shape.out_channels(), 4);
  auto bytes = host_values<std::int8_t>(operation, shape.weights());
  auto units = host_values<float>(operation, 2 * pitch);
  const std::size_t depth = bytes.size() / ranges.size();
  for (std::size_t output = 0; output < ranges.size(); ++output) {
    const Int8Scale scale(ranges[output]);
    units[output] = lesser(scale.step * input.step, FLT_MAX);  // a sum of 0 must stay 0
    for (std::size_t i = output * depth; i < (output + 1) * depth; ++i)
      bytes[i] = static_cast<std::int8_t>(scale.steps(weight[i]));
  }
  const Tensor<std::int8_t, 1, Device> rounded(device, {shape.weights()}, bytes);
  using Layout = FilterLayout<Int8Types, Device>;
  const WeightSource<std::int8_t> source = source_of(shape, rounded.data());
  const auto packed = run_packing(
      device,
      PackWeights<std::int8_t, std::int8_t, std::int8_t, Layout>{shape, Layout(shape), source});
  return {shape, input, packed, {device, {2, pitch}, units}};
}

/// Rows through an epilogue that has no `unit`.
template <class Device>
void finish_int8(const Device& device, Rows rows, const Int8Operand& input,
                 const Int8Epilogue& epilogue) {
  for_each_run<float>(device, rows, epilogue.channels, Transfer{input, epilogue});
}

struct RoundedInput {
  Buffer<const std::int8_t> steps;
  NanRows nan;
};

template <class T, class Device>
RoundedInput round_rows(const Device& device, Rows rows, Matrix<const T> input, Int8Scale scale) {
  const auto steps = allocate<std::int8_t>(device, std::int64_t{rows.capacity} * input.pitch);
  return {steps, round_and_mark(device, rows, input, {{steps.get(), input.pitch}, scale})};
}

/// It gives the epilogue its `unit`. The problem's input is whole steps of `filter.input`.
template <class Device>
void apply_int8(const Device& device, const Int8Filter<Device>& filter,
                ConvProblem<Int8Types, Device> problem) {
  problem.epilogue.unit = filter.units.data();
  if (!problem.epilogue.bias) problem.epilogue.bias = filter.units.data() + filter.units.extent(1);
  multiply_windows(device, problem, filter.shape, filter.packed.get());
}

/// The same steps, on the same floating-point rows.
template <class T>
Int8Epilogue int8_epilogue(const Epilogue<T>& steps) {
  return {.channels = steps.channels,
          .bias = steps.bias,
          .scale = steps.scale,
          .shift = steps.shift,
          .residual = {Matrix<const T>{steps.residual, steps.channels}, {}},
          .activation = steps.activation,
          .negative_slope = steps.negative_slope,
          .output = steps.output,
          .storage = storage_of<T>};
}

/// Rounds a layer's input, and multiplies it by rounded weights.
template <class T, class Device>
class Int8Product : public FilterProduct<T, Device> {
  static_assert(goes_with_int8<T>, "spvox: int8 runs beside float or spvox::Half features");

 public:
  Int8Product(std::string_view operation, const WeightState<T, Device>& weight, float input_range)
      : filter_(pack(operation, weight, input_range)) {}

  void apply(const Device& device, const Filter& /*plain*/,
             const ConvProblem<TypesOf<T>, Device>& problem) const override {
    const auto input = round_rows(device, problem.input_rows, problem.input, filter_.input);
    const Int8Epilogue epilogue = int8_epilogue(problem.epilogue);
    apply_int8(device, filter_,
               ConvProblem<Int8Types, Device>{problem.pairs,
                                              {input.steps.get(), problem.input.pitch},
                                              problem.input_rows,
                                              problem.output_rows,
                                              epilogue});
    spread_nan(device, problem.pairs, {input.nan, {}, problem.output_rows, epilogue});
  }

  [[nodiscard]] std::shared_ptr<const FilterProduct<T, Device>> renewed(
      std::string_view operation, const WeightState<T, Device>& weight,
      float input_range) const override {
    return std::make_shared<Int8Product>(operation, weight, input_range);
  }

 private:
  static Int8Filter<Device> pack(std::string_view operation, const WeightState<T, Device>& weight,
                                 float input_range) {
    const FilterShape& shape = weight.filter.shape;
    auto values = host_values<float>(operation, shape.weights());
    download(weight.device, values.data(), weight.values.get(), values.size() * sizeof(float));
    return pack_int8(operation, weight.device, shape, values,
                     weight_ranges(operation, values, shape.out_channels()), input_range);
  }

  Int8Filter<Device> filter_;
};

}  // namespace spvox::detail
