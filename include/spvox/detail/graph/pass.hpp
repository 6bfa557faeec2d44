// Runs a program on one input. Its steps call the kernels that the operators call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/detail/graph/cell_steps.hpp"
#include "spvox/detail/graph/loaded_program.hpp"
#include "spvox/detail/graph/targets.hpp"
#include "spvox/network/outputs.hpp"
#include "spvox/ops/rows/arithmetic.hpp"
#include "spvox/ops/rows/layer_norm.hpp"
#include "spvox/ops/samples/group_norm.hpp"
#include "spvox/ops/window/convolution.hpp"

namespace spvox::detail {

template <class T, class Device>
class Pass {
  using Sum = Accumulator<T>;
  using Features = Tensor<T, 2, Device>;

 public:
  Pass(const LoadedProgram<T, Device>& loaded, const Features& input, const Cells<Device>& cells,
       const std::vector<NetworkTarget<T, Device>>& targets, OutputMemory<T> memory_for = {})
      : loaded_(loaded),
        operands_("Network", cells.device()),
        values_(loaded.program.values.size()),
        targets_(loaded.program, std::move(memory_for)),
        checks_(cells.checks) {
    loaded.check_input(cells.distinct("Network").grid, input.extent(1));
    operands_.add("the network is", loaded.device);
    const bool aligned = operands_.read("its features are", input).data == input.data();
    values_[0] = {aligned ? input : input.to(device()), Cells<Device>{cells.set}};
    for (const auto& target : targets) targets_.add(operands_, target);
    targets_.deliver(device(), 0, input);
    prepare_pairs(loaded.plan, cells);
  }

  void run(const Step& step) {
    const Value& y = values_[step.output] = compute(step, values_[step.inputs[0]]);
    if (y.features) targets_.deliver(device(), step.output, *y.features);
  }

  /// The cells stay, since a later step may land on them.
  void free_after(const Step& step) {
    for (const int value : step.last_reads) values_[value] = {std::nullopt, values_[value].cells};
  }

  [[nodiscard]] NetworkTensor<T, Device> tensor(int number) const {
    Value value = values_[number];
    if (value.features) value.features = targets_.final_place(device(), number, *value.features);
    const ValueInfo& info = loaded_.program.values[number];
    std::vector<std::int64_t> shape = value.shape;
    if (shape.empty()) shape = {value.rows().capacity, info.channels};
    // One that is only in int8 is widened if somebody looks.
    const auto values = [value, info, on = device()] {
      const Features features = value.features ? *value.features : widened_steps(on, value, info);
      return features.template reshape<1>({features.size()});
    };
    return Access::make<NetworkTensor<T, Device>>(device(), values, shape, value.cells, info.sparse,
                                                  checks_);
  }

  /// Of a value whose step has run.
  [[nodiscard]] const std::optional<Cells<Device>>& cells_of(int number) const {
    return values_[number].cells;
  }

 private:
  struct Value {
    std::optional<Features> features{};
    std::optional<Cells<Device>> cells{};  // none for samples, and for a dense map
    std::vector<std::int64_t> shape{};     // of a dense map
    std::optional<Tensor<std::int8_t, 2, Device>>
        steps{};    // beside the features, or in their place
    NanRows nan{};  // of the steps

    [[nodiscard]] Matrix<const T> matrix() const {
      return {features.value().data(), static_cast<int>(features.value().extent(1))};
    }
    [[nodiscard]] Rows rows() const {
      if (cells) return cells->rows();
      return {static_cast<int>(features ? features->extent(0) : steps.value().extent(0))};
    }

    /// As a step reads it that rounds it to `range`, or with 0 does not.
    [[nodiscard]] Int8Operand operand(const ValueInfo& info, float range) const {
      if (range == 0 || range != info.range) return {matrix(), Int8Scale(range)};
      return {Matrix<const std::int8_t>{steps.value().data(), info.channels}, Int8Scale(range)};
    }
  };

  struct Route {
    std::optional<Cells<Device>> output;
    PairedRows<Device> rows;
  };

  static Features widened_steps(const Device& on, const Value& value, const ValueInfo& info) {
    Features features(on, {value.rows().capacity, info.channels});
    if constexpr (goes_with_int8<T>) {
      const Int8Epilogue epilogue{
          .channels = info.channels, .output = features.data(), .storage = storage_of<T>};
      finish_int8(on, value.rows(), value.operand(info, info.range), epilogue);
      spread_nan<Device>(on, nullptr, {value.nan, {}, value.rows(), epilogue});
    }
    return features;
  }

  [[nodiscard]] const Device& device() const { return operands_.device(); }

  Value compute(const Step& step, const Value& x) {
    if constexpr (goes_with_int8<T>) {
      if (step.is_int8()) return in_int8(step, x);
    }
    switch (step.operation) {
      case Operation::multiply:
      case Operation::pool: return over_pairs(step, x);
      case Operation::concatenate: return concatenate(step, x);
      case Operation::global_pool: return pool_globally(step, x);
      case Operation::overlay: return overlay(step);
      case Operation::scatter: return scatter(step, x);
      case Operation::features: return x;
      case Operation::derive_cells:
      case Operation::unite_cells:
      case Operation::sample_cells: return find_cells(step, x);
      case Operation::features_at:
      case Operation::broadcast: return gather(step, x);
      default: return {row_by_row(step, x), x.cells};
    }
  }

  [[nodiscard]] const Sum* vector(int number) const {
    return number == no_entry ? nullptr : loaded_.vectors[number].data();
  }

  [[nodiscard]] Epilogue<T> epilogue(const Step& step, T* output) const {
    const bool floating = step.residual != no_entry && values_[step.residual].features;
    return {output_of(step).channels, output,
            vector(step.bias),        vector(step.scale),
            vector(step.shift),       floating ? values_[step.residual].matrix().data : nullptr,
            step.activation.kind,     static_cast<Sum>(step.activation.negative_slope)};
  }

  [[nodiscard]] const ValueInfo& output_of(const Step& step) const {
    return loaded_.program.values[step.output];
  }

  [[nodiscard]] Features allocate_output(const Step& step, Rows rows) const {
    return targets_.allocate(device(), step.output, {rows.capacity, output_of(step).channels});
  }

  Route route_of(const Step& step, const Value& x) {
    if (!step.window && !step.kernel) return {x.cells, {nullptr, 1, x.rows(), x.rows()}};
    const auto target = step.target == no_entry ? std::nullopt : values_[step.target].cells;
    const Pairs<Device> pairs = pairs_of_step(step, x.cells.value(), target, capacity_of(step));
    const Taps taps = step.operation == Operation::pool ? Taps::alike : Taps::weighted;
    return {noted(pairs.output), paired_rows(step.name, device(), pairs, taps)};
  }

  [[nodiscard]] std::optional<int> capacity_of(const Step& step) const {
    return loaded_.capacities[output_of(step).cells];
  }

  /// Takes their checks, which count for the whole pass.
  Cells<Device> noted(const Cells<Device>& cells) {
    checks_ = cells.checks.after(checks_);
    return {cells.set};
  }

  Value over_pairs(const Step& step, const Value& x) {
    const auto [cells, rows] = route_of(step, x);
    const Features y = allocate_output(step, rows.outputs);
    if (step.operation == Operation::pool) {
      pool_rows(device(), rows, x.matrix(), step.reduction, y.data());
    } else {
      apply_filter<TypesOf<T>, Device>(
          device(), loaded_.filters[step.filter],
          {rows.table, x.matrix(), rows.inputs, rows.outputs, epilogue(step, y.data())});
    }
    return {y, cells};
  }

  /// A product, or an addition alone.
  Value in_int8(const Step& step, const Value& x) {
    const auto [cells, rows] = route_of(step, x);
    const std::vector<ValueInfo>& infos = loaded_.program.values;
    const ValueInfo& info = output_of(step);
    Value y{std::nullopt, cells};
    if (info.floating) y.features = allocate_output(step, rows.outputs);
    Int8Epilogue steps = int8_epilogue(epilogue(step, y.features ? y.features->data() : nullptr));
    if (info.range != 0) {
      y.steps.emplace(device(), Shape<2>{rows.outputs.capacity, info.channels});
      steps.rounded = {{y.steps->data(), info.channels}, Int8Scale(info.range)};
    }
    NanRows residual_nan;
    if (step.residual != no_entry) {
      steps.residual = values_[step.residual].operand(infos[step.residual], step.residual_range);
      residual_nan = nan_of(values_[step.residual], steps.residual);
    }
    RoundedInput rounded{nullptr, x.nan};
    if (step.operation == Operation::finish) {
      const Int8Operand input = x.operand(infos[step.inputs[0]], step.sum_range);
      rounded.nan = nan_of(x, input);
      finish_int8(device(), rows.outputs, input, steps);
    } else {
      steps.before_residual = Int8Scale(step.sum_range);
      Int8Operand input = x.operand(infos[step.inputs[0]], step.input_range);
      if (input.storage != Storage::int8) {
        rounded = round_rows(device(), rows.inputs, x.matrix(), input.scale);
        input.data = rounded.steps.get();
      }
      apply_int8(device(), loaded_.int8_filters.at(step.filter),
                 ConvProblem<Int8Types, Device>{rows.table, input.as<std::int8_t>(), rows.inputs,
                                                rows.outputs, steps});
    }
    y.nan = spread_nan(device(), rows.table, {rounded.nan, residual_nan, rows.outputs, steps});
    return y;
  }

  [[nodiscard]] NanRows nan_of(const Value& value, const Int8Operand& read) const {
    if (read.storage == Storage::int8) return value.nan;
    return round_and_mark(device(), value.rows(), value.matrix(), {});
  }

  [[nodiscard]] Features row_by_row(const Step& step, const Value& x) const {
    RowOperands operands(step.name, x.features.value());
    operands.rows = x.rows();
    std::optional<Features> mapped;
    for_each_formula<Sum>([&](const auto& formula) {
      if (formula.node == step.formula) mapped = map_values(operands, formula);
    });
    if (mapped) return *mapped;
    if (step.operation == Operation::softmax) return softmax_rows(operands, {});
    if (step.operation == Operation::product) {
      return combine_rows(device(), x.rows(), {true}, operands.input,
                          values_[step.inputs[1]].matrix());
    }
    Features y = allocate_output(step, x.rows());
    const NormView<Sum> norm{vector(step.scale), vector(step.shift), step.eps};
    const Matrix<T> output{y.data(), output_of(step).channels};
    if (step.operation == Operation::row_function) {
      apply_row_function(device(), x.rows(), step.function, operands.input, output);
    } else if (step.operation == Operation::layer_norm) {
      normalize_rows(operands, norm, output);
    } else if (step.operation == Operation::instance_norm) {
      normalize_groups<T>(device(), segments_of_samples(step.name, *x.cells.value()),
                          {operands.input, {}, x.cells.value().index_matrix(), nullptr}, norm,
                          output.pitch, {output, nullptr, nullptr});
    } else {
      run_epilogue(operands, epilogue(step, y.data()));
    }
    return y;
  }

  Value find_cells(const Step& step, const Value& x) {
    const Cells<Device> cells = noted(cells_of_step(
        step, x.cells.value(), values_[step.inputs.back()].cells.value(), capacity_of(step)));
    return {Features(device(), {cells.rows().capacity, 0}), cells};
  }

  [[nodiscard]] Value gather(const Step& step, const Value& x) const {
    const Cells<Device>& target = values_[step.target].cells.value();
    const Rows rows = target.rows();
    if (step.operation == Operation::features_at) {
      const auto found = search_cells(device(), *x.cells.value(), target.indices().data(), rows);
      return {take_rows<T>(device(), rows, Gathered<T>{x.matrix(), x.rows(), found.data()}),
              target};
    }
    const Features y = allocate_output(step, rows);
    const int channels = x.matrix().pitch;
    unpool_samples<T>(device(), {rows}, {nullptr, channels}, {target.index_matrix(), x.matrix()},
                      Reduction::sum, {y.data(), channels});
    return {y, target};
  }

  [[nodiscard]] Value concatenate(const Step& step, const Value& x) const {
    std::vector<Matrix<const T>> parts;
    parts.reserve(step.inputs.size());
    for (const int input : step.inputs) parts.push_back(values_[input].matrix());
    return {concatenate_rows<T>(device(), x.rows(), parts), x.cells};
  }

  [[nodiscard]] Value pool_globally(const Step& step, const Value& x) const {
    const OwnedSegments samples = segments_of_samples(step.name, *x.cells.value());
    const Features y = allocate_output(step, {samples.count});
    pool_samples<T>(device(), samples, x.matrix(), step.reduction, {y.data(), x.matrix().pitch});
    return {y};
  }

  Value overlay(const Step& step) {
    std::vector<MapPlaces> places;
    std::vector<CountedMatrix<T>> parts;
    for (const int input : step.inputs) {
      places.emplace_back(*values_[input].cells.value());
      parts.push_back({values_[input].matrix(), values_[input].rows()});
    }
    const int dim = loaded_.program.cells[output_of(step).cells].shape.size();
    const auto found =
        overlay_cells(step.name, device(), dim, places, step.projections, capacity_of(step));
    return {overlay_rows<T>(device(), parts, found.rows), noted(found.cells)};
  }

  [[nodiscard]] Value scatter(const Step& step, const Value& x) const {
    const MapPlaces places(*x.cells.value());
    std::vector<std::int64_t> map(2 + places.shape.size());
    for (int axis = 0; axis < 2 + places.shape.size(); ++axis)
      map[axis] = places.extent(axis, x.matrix().pitch);
    const std::int64_t size = element_count(step.name, map);
    const auto shape = step.view.shape(step.name, map);
    const Features y = targets_.allocate(device(), step.output, {1, size}, shape);
    write_planes(device(), places, x.matrix(), step.view.order(), y.data());
    return {y, std::nullopt, shape};
  }

  const LoadedProgram<T, Device>& loaded_;
  Operands<Device> operands_;
  std::vector<Value> values_;
  Targets<T, Device> targets_;
  PendingChecks checks_;
};

/// `features` must have a row for each of `cells`.
template <class T, class Device, class Observe = std::nullptr_t>
NetworkOutputs<T, Device> run_program(const LoadedProgram<T, Device>& loaded,
                                      const Tensor<T, 2, Device>& features,
                                      const Cells<Device>& cells,
                                      const std::vector<NetworkTarget<T, Device>>& targets,
                                      [[maybe_unused]] Observe&& observe = nullptr) {
  Pass<T, Device> pass(loaded, features, cells, targets);
  for (const Step& step : loaded.program.steps) {
    pass.run(step);
    if constexpr (!std::is_null_pointer_v<std::remove_cvref_t<Observe>>)
      observe(step.name, pass.tensor(step.output));
    pass.free_after(step);
  }
  std::vector<std::pair<std::string, NetworkTensor<T, Device>>> outputs;
  outputs.reserve(loaded.program.outputs.size());
  for (const auto& [name, value] : loaded.program.outputs)
    outputs.emplace_back(name, pass.tensor(value));
  return Access::make<NetworkOutputs<T, Device>>(std::move(outputs));
}

}  // namespace spvox::detail
