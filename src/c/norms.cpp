// Batch norm and layer norm, with their gradients.
#include <cstdint>

#include "call.hpp"

namespace spvox::c {
namespace {

template <class Sum, class Device>
NormParameters<Sum, Device> parameters_for(const Call& call, const Device& device,
                                           const spvox_norm* norm) {
  const spvox_norm& given = call.given("the norm", norm);
  return {call.borrow<const Sum, 1>("the weight", device, given.weight),
          call.borrow<const Sum, 1>("the bias", device, given.bias), given.eps};
}

template <class Sum, class Device>
struct Moments {
  Tensor<Sum, 1, Device> mean;
  Tensor<Sum, 1, Device> variance;

  Moments(const Call& call, const Device& device, const spvox_statistics* given)
      : mean(call.borrow<Sum, 1>("the mean", device, call.given("the statistics", given).mean)),
        variance(call.borrow<Sum, 1>("the variance", device, given->variance)) {}

  operator BatchStatistics<Sum, Device>() const { return {mean, variance}; }
};

/// The operands of a norm on `x`.
template <class X>
struct NormOperands {
  using T = typename X::value_type;
  using Sum = Accumulator<T>;

  const Call& call;
  X x;

  [[nodiscard]] auto parameters(const spvox_norm* norm) const {
    return parameters_for<Sum>(call, x.device(), norm);
  }
  [[nodiscard]] Moments<Sum, typename X::device_type> moments(const spvox_statistics* given) const {
    return {call, x.device(), given};
  }
  [[nodiscard]] auto output(const spvox_tensor* given) const {
    return call.borrow<T, 2>("the output", x.device(), given);
  }
  [[nodiscard]] auto gradient(const spvox_tensor* given) const {
    return call.borrow<const T, 2>("the gradient", x.device(), given);
  }
  [[nodiscard]] auto buffers(const spvox_gradients* given) const {
    return call.gradient_buffers<1>(x, call.given("the gradients", given));
  }
};

/// The status of `body(operands)`.
template <class Body>
spvox_status on_rows(const Call& call, const spvox_device* device, const spvox_tensor* input,
                     const Body& body) {
  return call.on_device<2>(device, input,
                           [&]<class X>(const X& x) { body(NormOperands<X>{call, x}); });
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_batch_statistics(const spvox_device* device, const spvox_tensor* input,
                                    const spvox_statistics* statistics) {
  return on_rows(Call("batch_statistics"), device, input, [&](const auto& in) {
    const auto found = in.moments(statistics);
    batch_statistics_into(in.x, found.mean, found.variance);
  });
}

spvox_status spvox_update_running_statistics(const spvox_device* device, const spvox_tensor* input,
                                             const spvox_statistics* statistics, double momentum,
                                             const spvox_statistics* running) {
  return on_rows(Call("update_running_statistics"), device, input, [&](const auto& in) {
    const auto kept = in.moments(running);
    update_running_statistics(in.x, in.moments(statistics), momentum, kept.mean, kept.variance);
  });
}

spvox_status spvox_batch_norm(const spvox_device* device, const spvox_tensor* input,
                              const spvox_norm* norm, const spvox_statistics* statistics,
                              const spvox_tensor* output) {
  return on_rows(Call("batch_norm"), device, input, [&](const auto& in) {
    batch_norm_into(in.x, in.parameters(norm), in.moments(statistics), in.output(output));
  });
}

spvox_status spvox_batch_norm_backward(const spvox_device* device, const spvox_tensor* input,
                                       const spvox_norm* norm, const spvox_statistics* statistics,
                                       int32_t training, const spvox_tensor* gradient,
                                       const spvox_gradients* gradients) {
  const NormMode mode = training != 0 ? NormMode::training : NormMode::evaluation;
  return on_rows(Call("batch_norm_backward"), device, input, [&](const auto& in) {
    batch_norm_backward_into(in.x, in.parameters(norm), in.moments(statistics), mode,
                             in.gradient(gradient), in.buffers(gradients));
  });
}

spvox_status spvox_fold_batch_norm(const spvox_device* device, const spvox_norm* norm,
                                   const spvox_statistics* statistics, const spvox_tensor* scale,
                                   const spvox_tensor* shift) {
  const Call call("fold_batch_norm");
  return call.visit(device, [&]<class Device>(const Device& on) {
    const auto fold = [&]<class Sum>(Sum) {
      const auto folded = fold_batch_norm(parameters_for<Sum>(call, on, norm),
                                          Moments<Sum, Device>(call, on, statistics));
      call.deliver("the scale", folded.scale, scale);
      call.deliver("the shift", folded.shift, shift);
    };
    call.given("the scale", scale).type == SPVOX_FLOAT64 ? fold(double{}) : fold(float{});
  });
}

spvox_status spvox_layer_norm(const spvox_device* device, const spvox_tensor* input,
                              const spvox_norm* norm, const spvox_tensor* output) {
  return on_rows(Call("layer_norm"), device, input, [&](const auto& in) {
    layer_norm_into(in.x, in.parameters(norm), in.output(output));
  });
}

spvox_status spvox_layer_norm_backward(const spvox_device* device, const spvox_tensor* input,
                                       const spvox_norm* norm, const spvox_tensor* gradient,
                                       const spvox_gradients* gradients) {
  return on_rows(Call("layer_norm_backward"), device, input, [&](const auto& in) {
    layer_norm_backward_into(in.x, in.parameters(norm), in.gradient(gradient),
                             in.buffers(gradients));
  });
}
