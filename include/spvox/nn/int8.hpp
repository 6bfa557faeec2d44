// Runs the layers of a model in int8.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/nn/weighted_layer.hpp"

namespace spvox {
namespace detail {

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
    apply_int8(device, filter_,
               ConvProblem<Int8Types, Device>{problem.pairs,
                                              {input.get(), problem.input.pitch},
                                              problem.input_rows,
                                              problem.output_rows,
                                              int8_epilogue(problem.epilogue)});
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

/// Calls `change(key, layer)` on copies of the convolutions and linear layers, which then replace
/// them all.
template <class Model, class Change>
void change_weighted_layers(Model& model, const Change& change) {
  LayerChanges changes;
  for_each_layer(model, "", [&]<class Layer>(const std::string& path, Layer& layer) {
    if constexpr (HasInputRange<Layer>) {
      Layer changed = layer;
      change(path.substr(0, path.size() - 1), changed);
      changes.add(layer, changed);
    }
  });
  changes.commit();
}

}  // namespace detail

/// Has each convolution and `Linear` with an `input_range()` multiply in int8 from now on, or with
/// `false` in floating point again. They still take and give `float` or `Half` features. A copy on
/// another device keeps the ranges, and needs this call again. Gradients stay those of floating
/// point, as if nothing were rounded, and each change of a weight waits to round it.
///
/// Waits. Throws `InvalidArgument` if no layer has a range. On any error the model is unchanged.
template <class Model>
void use_int8(Model& model, bool on = true) {
  bool any = false;
  detail::change_weighted_layers(model, [&](const std::string& key, auto& layer) {
    using Layer = detail::WeightedAccess;
    Layer::set_product(layer, nullptr);
    if (!on || !layer.input_range()) return;
    const detail::Int8Product product("use_int8: " + key, Layer::weight(layer),
                                      *layer.input_range());
    Layer::set_product(layer, std::make_shared<std::remove_const_t<decltype(product)>>(product));
    any = true;
  });
  if (on && !any) {
    detail::fail("use_int8", "no layer has an input range; calibrate the model, or load weights ",
                 "that were saved after that");
  }
}

}  // namespace spvox
