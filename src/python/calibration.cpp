// Calibration for int8. The package runs the model, and shows each layer's operands here.
#include <string>

#include "../c/multiply.hpp"
#include "binding.hpp"

namespace spvox::python {
namespace {

/// The operands are floats. With no `pairs` it is a linear layer.
spvox_status watch(detail::Calibration* calibration, const std::string& key,
                   const spvox_device* device, const spvox_pairs* pairs, const spvox_tensor* input,
                   const spvox_tensor* values, const spvox_tensor* bias, int groups) {
  const Call call("calibrate");
  return call.visit(device, [&]<class On>(const On& on) {
    const auto weight =
        c::weight_of(c::state_for<float>(call, on, values, groups, c::Packing::now));
    FusedSteps<Tensor<float, 2, On>> steps;
    steps.bias = call.borrow_if_given<const float, 1>("the bias", on, bias);
    c::with_operands(call, pairs, input, weight, [&](const auto& x, const auto& find_pairs) {
      detail::convolve_as(call.operation(), x, find_pairs, weight, steps, nullptr,
                          calibration->watch(key, detail::weight_state(weight)).get());
    });
  });
}

}  // namespace

void bind_calibration(nb::module_& module) {
  using Held = Owned<detail::Calibration>;
  nb::class_<Held> calibration(module, "Calibration");
  module.def("start_calibration",
             [](double percentile, bool first_and_last, const std::vector<std::string>& skip) {
               return Held([&](detail::Calibration** made) {
                 return Call::run(
                     [&] { *made = new detail::Calibration({percentile, first_and_last, skip}); });
               });
             });
  calibration.def("watch", [](const Held& self, const std::string& key, const Device& d,
                              std::optional<const Pairs*> pairs, nb::handle x, nb::handle weight,
                              Maybe bias, int groups) {
    call(watch, self.get(), key, d, pairs ? (*pairs)->get() : nullptr, d.view(x), d.view(weight),
         d.view(bias), groups);
  });
  calibration.def("choose_ranges", [](const Held& self) { run([&] { self->choose_ranges(); }); });
  calibration.def("report", [](const Held& self) {
    nb::list lines;
    for (const auto& [key, range, error] : self->report())
      lines.append(nb::make_tuple(key, range, error));
    return lines;
  });
}

}  // namespace spvox::python
