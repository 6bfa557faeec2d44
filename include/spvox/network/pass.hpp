// Runs a program on one input. Its steps call the kernels that the operators call.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/network/outputs.hpp"
#include "spvox/ops/convolution.hpp"
#include "spvox/ops/layer_norm.hpp"

namespace spvox::detail {

/// A program with its constants on a device.
template <class T, class Device>
struct LoadedProgram {
  using Sum = Accumulator<T>;

  Device device;
  Program program;
  std::vector<std::optional<int>> capacities;  // for each of its cells
  PairPlan<3> plan{};
  std::vector<Tensor<const Sum, 1, Device>> vectors{};
  std::vector<Filter> filters{};

  void upload_constants(const Constants& constants) {
    const auto on_device = [&](const Constants::Values& host) {
      const auto values = within_memory(
          "Network", [&] { return std::vector<Sum>(host.values.begin(), host.values.end()); },
          host.name);
      return Tensor<const Sum, 1, Device>(
          Tensor<Sum, 1, Device>(device, {std::ssize(values)}, values));
    };
    for (const auto& vector : constants.vectors) vectors.push_back(on_device(vector));
    for (const auto& [weight, groups] : constants.filters) {
      for (const float value : weight.values) {
        if (std::abs(value) < 65000 || is_finite(convert<Sum>(convert<T>(value)))) continue;
        fail("Network", "the weight ", weight.name, " holds ", value,
             ", which is beyond this feature type; use float");
      }
      filters.push_back(
          weight_state(pack_values<T, Sum>(on_device(weight), weight.shape, groups)).filter);
    }
  }
};

template <class T, class Device>
class Pass {
  using Sum = Accumulator<T>;
  using Features = Tensor<T, 2, Device>;
  using Cells = typename AnyCells<Device>::Shared;

 public:
  Pass(const LoadedProgram<T, Device>& loaded, const Features& input, const Cells& cells)
      : loaded_(loaded),
        operands_("Network", cells->indices.device()),
        values_(loaded.program.values.size()),
        checks_(cells->checks) {
    operands_.add("the network is", loaded.device);
    const bool aligned = operands_.read("its features are", input).data == input.data();
    values_[0] = {aligned ? input : input.to(device()), cells};
  }

  void run(const Step& step) { values_[step.output] = compute(step, values_[step.inputs[0]]); }

  /// The cells stay, since an inverse convolution may return to them.
  void free_after(const Step& step) {
    for (const int value : step.last_reads) values_[value].features.reset();
  }

  [[nodiscard]] NetworkTensor<T, Device> tensor(int number) const {
    const Value& value = values_[number];
    const Features& features = value.features.value();
    return Access::make<NetworkTensor<T, Device>>(
        features.template reshape<1>({features.size()}),
        value.shape.empty() ? std::vector{features.extent(0), features.extent(1)} : value.shape,
        value.cells, loaded_.program.values[number].sparse, checks_);
  }

 private:
  struct Value {
    std::optional<Features> features{};
    Cells cells{};                      // null for samples, and for a dense map
    std::vector<std::int64_t> shape{};  // of a dense map

    [[nodiscard]] Matrix<const T> matrix() const {
      return {features.value().data(), static_cast<int>(features.value().extent(1))};
    }
    [[nodiscard]] Rows rows() const {
      return cells ? cells->places.rows : Rows{static_cast<int>(features.value().extent(0))};
    }
  };

  [[nodiscard]] const Device& device() const { return operands_.device(); }

  Value compute(const Step& step, const Value& x) {
    switch (step.operation) {
      case Operation::multiply:
      case Operation::pool: return over_pairs(step, x);
      case Operation::concatenate: return concatenate(step, x);
      case Operation::global_pool: return pool_globally(step, x);
      case Operation::overlay: return overlay(step, x);
      case Operation::scatter: return scatter(step, x);
      case Operation::features: return x;
      default: return {row_by_row(step, x), x.cells};
    }
  }

  [[nodiscard]] const Sum* vector(int number) const {
    return number == no_entry ? nullptr : loaded_.vectors[number].data();
  }

  [[nodiscard]] Epilogue<T> epilogue(const Step& step, const Features& output) const {
    return {static_cast<int>(output.extent(1)),
            output.data(),
            vector(step.bias),
            vector(step.scale),
            vector(step.shift),
            step.residual == no_entry ? nullptr : values_[step.residual].matrix().data,
            step.activation.kind,
            static_cast<Sum>(step.activation.negative_slope)};
  }

  [[nodiscard]] const ValueInfo& output_of(const Step& step) const {
    return loaded_.program.values[step.output];
  }

  [[nodiscard]] Features allocate_output(const Step& step, Rows rows) const {
    return {device(), {rows.capacity, output_of(step).channels}};
  }

  Value over_pairs(const Step& step, const Value& x) {
    typename AnyCells<Device>::Route route{x.cells, nullptr};
    PairedRows<Device> rows{nullptr, 1, x.rows(), x.rows()};
    if (step.window) {
      route =
          x.cells->route(step, step.target == no_entry ? nullptr : values_[step.target].cells.get(),
                         loaded_.capacities[output_of(step).cells]);
      checks_ = route.output->checks.after(checks_);
      for (const int size : step.window->kernel) rows.taps *= size;
      rows.table = route.table.get();
      rows.outputs = route.output->places.rows;
    }
    const Features y = allocate_output(step, rows.outputs);
    if (step.operation == Operation::pool) {
      pool_rows(device(), rows, x.matrix(), step.reduction, y.data());
    } else {
      apply_filter<TypesOf<T>, Device>(
          device(), loaded_.filters[step.filter],
          {rows.table, x.matrix(), rows.inputs, rows.outputs, epilogue(step, y)});
    }
    return {y, route.output};
  }

  [[nodiscard]] Features row_by_row(const Step& step, const Value& x) const {
    RowOperands operands(step.name, x.features.value());
    operands.rows = x.rows();
    switch (step.operation) {
      case Operation::gelu: return map_values(operands, GeluFormula<Sum>{});
      case Operation::silu: return map_values(operands, SiluFormula<Sum>{});
      case Operation::sigmoid: return map_values(operands, SigmoidFormula<Sum>{});
      default: break;
    }
    Features y = allocate_output(step, x.rows());
    if (step.operation == Operation::layer_norm) {
      normalize_rows(operands, NormView<Sum>{vector(step.scale), vector(step.shift), step.eps},
                     Matrix<T>{y.data(), operands.input.pitch});
    } else {
      run_epilogue(operands, epilogue(step, y));
    }
    return y;
  }

  [[nodiscard]] Value concatenate(const Step& step, const Value& x) const {
    std::vector<Matrix<const T>> parts;
    parts.reserve(step.inputs.size());
    for (const int input : step.inputs) parts.push_back(values_[input].matrix());
    return {concatenate_rows<T>(device(), x.rows(), parts), x.cells};
  }

  [[nodiscard]] Value pool_globally(const Step& step, const Value& x) const {
    const OwnedSegments samples = x.cells->samples(step.name);
    const Features y = allocate_output(step, {samples.count});
    pool_samples<T>(device(), samples, x.matrix(), step.reduction, {y.data(), x.matrix().pitch});
    return {y};
  }

  Value overlay(const Step& step, const Value& x) {
    std::vector<MapPlaces> places;
    std::vector<CountedMatrix<T>> parts;
    for (const int input : step.inputs) {
      places.push_back(values_[input].cells->places);
      parts.push_back({values_[input].matrix(), values_[input].rows()});
    }
    const int number = output_of(step).cells;
    const auto dim = static_cast<int>(loaded_.program.cells[number].shape.size());
    const auto [cells, merged] = x.cells->overlay(step, dim, places, loaded_.capacities[number]);
    checks_ = cells->checks.after(checks_);
    return {overlay_rows<T>(device(), parts, merged), cells};
  }

  [[nodiscard]] Value scatter(const Step& step, const Value& x) const {
    const MapPlaces& places = x.cells->places;
    std::vector<std::int64_t> map(2 + places.dim);
    for (int axis = 0; axis < 2 + places.dim; ++axis)
      map[axis] = places.extent(axis, x.matrix().pitch);
    const std::int64_t size = element_count(step.name, map);
    const auto shape = step.view.shape(step.name, map);
    const Features y(device(), {1, size});
    write_planes(device(), places, x.matrix(), step.view.order(), y.data());
    return {y, nullptr, shape};
  }

  const LoadedProgram<T, Device>& loaded_;
  Operands<Device> operands_;
  std::vector<Value> values_;
  PendingChecks checks_;
};

}  // namespace spvox::detail
