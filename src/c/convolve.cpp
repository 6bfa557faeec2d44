// Convolution with a weight as the caller keeps it.
#include "multiply.hpp"

namespace spvox::c {
namespace {

/// The status of `body(weight, pairs)`, for `values` and the type of `input`.
template <class Body>
spvox_status with_values(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
                         const spvox_tensor* values, int groups, const Body& body) {
  return call.visit(pairs, [&](const auto& table) {
    const auto& device = device_for(*pairs, table);
    call.with_feature_type(
        device, "the input", call.given("the input", input).type, [&]<class T>(T) {
          body(state_for<T>(call, device, values, groups, Packing::later), table);
        });
  });
}

}  // namespace

spvox_status convolve_given(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, int groups, const spvox_steps& steps,
                            const spvox_tensor* output, detail::Filter* turned) {
  const Call call("convolve");
  return with_values(call, pairs, input, weight, groups, [&](auto state, const auto& table) {
    if (turned) {
      detail::pack_for_training(state, detail::way_back(table));
      *turned = state.turned;
    }
    forward(call, pairs, input, weight_of(std::move(state)), steps, output);
  });
}

spvox_status convolve_given_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int groups,
                                     const spvox_tensor* gradient, const spvox_gradients& targets,
                                     const detail::Filter* turned) {
  const Call call("convolve_backward");
  return with_values(call, pairs, input, weight, groups, [&](auto state, const auto& /*table*/) {
    if (turned) state.turned = *turned;
    backward(call, pairs, input, weight_of(std::move(state)), gradient, targets);
  });
}

}  // namespace spvox::c

spvox_status spvox_convolve(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, const spvox_tensor* bias, int32_t groups,
                            const spvox_tensor* output) {
  spvox_steps steps{};
  steps.bias = bias;
  return spvox::c::convolve_given(pairs, input, weight, groups, steps, output, nullptr);
}

spvox_status spvox_convolve_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int32_t groups,
                                     const spvox_tensor* gradient,
                                     const spvox_tensor* input_gradient,
                                     const spvox_tensor* weight_gradient,
                                     const spvox_tensor* bias_gradient) {
  return spvox::c::convolve_given_backward(pairs, input, weight, groups, gradient,
                                           {input_gradient, weight_gradient, bias_gradient},
                                           nullptr);
}
