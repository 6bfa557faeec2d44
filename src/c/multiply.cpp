// Convolution and linear layers with a packed weight.
#include "multiply.hpp"

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_weight_pack(const spvox_device* device, const spvox_tensor* values, int32_t type,
                               int32_t groups, spvox_weight** weight) {
  const Call call("weight_pack");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", weight);
    call.with_feature_type(on, "the features", type, [&]<class T>(T) {
      result = new spvox_weight{weight_of(state_for<T>(call, on, values, groups, Packing::now))};
    });
  });
}

void spvox_weight_destroy(spvox_weight* weight) { delete weight; }

spvox_status spvox_multiply(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_weight* weight, const spvox_steps* steps,
                            const spvox_tensor* output) {
  const Call call("multiply");
  return call.visit(weight, [&](const auto& packed) {
    c::forward(call, pairs, input, packed, steps ? *steps : spvox_steps{}, output);
  });
}

spvox_status spvox_multiply_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_weight* weight, const spvox_tensor* gradient,
                                     const spvox_gradients* gradients) {
  const Call call("multiply_backward");
  return call.visit(weight, [&](const auto& packed) {
    c::backward(call, pairs, input, packed, gradient, call.given("the gradients", gradients));
  });
}
