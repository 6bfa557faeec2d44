// Convolution with a weight as the caller keeps it.
#include "multiply.hpp"

namespace spvox::c {
namespace {

/// The status of `body(weight)`, for `values` and the type of `input`.
template <class Body>
spvox_status with_values(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
                         const spvox_tensor* values, int groups, Packing packing,
                         const Body& body) {
  return call.visit(pairs, [&](const auto& table) {
    const auto& device = device_for(*pairs, table);
    call.with_feature_type(
        device, "the input", call.given("the input", input).type,
        [&]<class T>(T) { body(weight_for<T>(call, device, values, groups, packing)); });
  });
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_convolve(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, const spvox_tensor* bias, int32_t groups,
                            const spvox_tensor* output) {
  const Call call("convolve");
  spvox_steps steps{};
  steps.bias = bias;
  return with_values(call, pairs, input, weight, groups, Packing::now, [&](const auto& packed) {
    c::forward(call, pairs, input, packed, steps, output);
  });
}

spvox_status spvox_convolve_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int32_t groups,
                                     const spvox_tensor* gradient,
                                     const spvox_tensor* input_gradient,
                                     const spvox_tensor* weight_gradient,
                                     const spvox_tensor* bias_gradient) {
  const Call call("convolve_backward");
  return with_values(call, pairs, input, weight, groups, Packing::never, [&](const auto& values) {
    c::backward(call, pairs, input, values, gradient,
                {input_gradient, weight_gradient, bias_gradient});
  });
}
