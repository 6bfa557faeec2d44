// What convolutions and linear layers share, whether their weight is packed or not.
#pragma once
#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "call.hpp"

namespace spvox::c {

/// The caller's TF32 is any float, and a tensor core would cut its fraction short. Rounding it has
/// no bias.
template <class T, int Rank, class Device>
Tensor<const T, Rank, Device> rounded(const Tensor<const T, Rank, Device>& values) {
  if constexpr (std::is_same_v<T, Tf32>) {
    return Tensor<const float, Rank, Device>::borrow(values.device(), values.shape(),
                                                     reinterpret_cast<const float*>(values.data()))
        .template cast<Tf32>();
  } else {
    return values;
  }
}

/// A weight or its gradient as `[out, taps, in]`.
inline spvox_tensor by_taps(const Call& call, std::string_view name, const spvox_tensor& tensor) {
  constexpr int most = 2 + detail::max_dimensions;
  if (tensor.rank < 2 || tensor.rank > most)
    call.fail(name, " must have 2 to ", most, " axes, got ", tensor.rank);
  const auto shape = shape_of(tensor);
  const auto taps = detail::element_count(call.operation(), shape.subspan(1, shape.size() - 2));
  return {tensor.data, tensor.type, 3, {shape.front(), taps, shape.back()}};
}

/// A weight for one call is packed only as far as that needs, if at all.
enum class Packing : std::uint8_t { now, later };

/// Its values are of `T` or of its sums. Results in TF32 are not rounded.
template <class T, class Device>
detail::WeightState<T, Device> state_for(const Call& call, const Device& device,
                                         const spvox_tensor* weight, int groups, Packing packing) {
  constexpr std::string_view name = "the weight";
  spvox_tensor flat = by_taps(call, name, call.given(name, weight));
  if (std::is_same_v<T, Tf32> && flat.type == SPVOX_TF32) flat.type = SPVOX_FLOAT32;
  const auto shape = shape_of(*weight);
  const auto state_of = [&]<class Stored>(Stored) -> detail::WeightState<T, Device> {
    const auto values = call.borrow<const Stored, 3>(name, device, &flat);
    if (packing == Packing::now) {
      return detail::weight_state(
          detail::pack_values<T>(values.template reshape<1>({values.size()}), shape, groups));
    }
    return {device,
            {shape.begin(), shape.end()},
            {detail::filter_of(shape, groups), {}, {}},
            {detail::Buffer<void>(), values.data()},
            detail::is_narrow<Stored>};
  };
  auto state = flat.type == type_code<T>() ? state_of(T{}) : state_of(Accumulator<T>{});
  state.unrounded = true;
  return state;
}

template <class T, class Device>
PackedWeight<T, Device> weight_of(detail::WeightState<T, Device> state) {
  return detail::Access::make<PackedWeight<T, Device>>(std::move(state));
}

/// `spvox_convolve` with any steps. If `turned` is given, it may get the weight as the input's
/// gradient reads it.
spvox_status convolve_given(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, int groups, const spvox_steps& steps,
                            const spvox_tensor* output, detail::Filter* turned);

spvox_status convolve_given_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int groups,
                                     const spvox_tensor* gradient, const spvox_gradients& targets,
                                     const detail::Filter* turned);

/// Calls `body(x, find_pairs)` with the operands that suit `weight`.
template <class T, class Device, class Body>
void with_operands(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
                   const PackedWeight<T, Device>& weight, const Body& body) {
  if (!pairs)
    return body(call.borrow<const T, 2>("the input", weight.device(), input), detail::no_pairs);
  const auto* table = std::get_if<detail::Pairs<Device>>(&pairs->held);
  if (!table) {
    detail::fail<DeviceMismatch>(call.operation(),
                                 "one of the pairs and the weight is on the CPU, ",
                                 "and one on a GPU; pack the weight on the pairs' device");
  }
  body(call.borrow<const T, 2>("the input", device_for(*pairs, *table), input),
       [table] { return *table; });
}

template <class T, class Device>
FusedSteps<Tensor<T, 2, Device>> steps_for(const Call& call, const Device& device,
                                           const spvox_steps& given) {
  using Sum = const Accumulator<T>;
  FusedSteps<Tensor<T, 2, Device>> steps;
  steps.bias = call.borrow_if_given<Sum, 1>("the bias", device, given.bias);
  if (given.scale || given.shift) {
    steps.norm = {call.borrow<Sum, 1>("the scale", device, given.scale),
                  call.borrow<Sum, 1>("the shift", device, given.shift)};
  }
  steps.residual = call.borrow_if_given<const T, 2>("the residual", device, given.residual);
  const auto activation = call.choice("the activation", given.activation, SPVOX_LEAKY_RELU);
  if (activation == SPVOX_RELU) steps.activation = ReLU{};
  if (activation == SPVOX_LEAKY_RELU) steps.activation = LeakyReLU{given.negative_slope};
  return steps;
}

template <class T, class Device>
void forward(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
             const PackedWeight<T, Device>& weight, const spvox_steps& steps,
             const spvox_tensor* output) {
  with_operands(call, pairs, input, weight, [&](const auto& x, const auto& find_pairs) {
    const auto y = call.borrow<T, 2>("the output", x.device(), output);
    detail::convolve_as(call.operation(), rounded(x), find_pairs, weight,
                        steps_for<T>(call, x.device(), steps), &y);
  });
}

template <class T, class Device>
void backward(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
              const PackedWeight<T, Device>& weight, const spvox_tensor* gradient,
              spvox_gradients targets) {
  spvox_tensor flat{};
  if (targets.weight) {
    constexpr std::string_view name = "the weight's gradient";
    const auto& shape = detail::weight_state(weight).shape;
    if (!std::ranges::equal(shape_of(*targets.weight), shape))
      call.fail(name, " must have the shape ", shape, ", got ", shape_of(*targets.weight));
    flat = by_taps(call, name, *std::exchange(targets.weight, &flat));
  }
  with_operands(call, pairs, input, weight, [&](const auto& x, const auto& find_pairs) {
    using Buffers = GradientBuffers<T, 3, Device>;
    const auto fill = [&](const auto& rows, const auto& seeds, const Buffers& wanted) {
      detail::convolve_backward_as(call.operation(), rows, find_pairs, weight, seeds, wanted);
    };
    Buffers buffers = call.gradient_buffers<3>(x, targets);
    const auto dy = call.borrow<const T, 2>("the gradient", x.device(), gradient);
    // The bias's gradient takes no product, and so no rounding.
    if (std::is_same_v<T, Tf32> && buffers.bias)
      fill(x, dy, Buffers{.bias = std::exchange(buffers.bias, {})});
    fill(buffers.weight ? rounded(x) : x, rounded(dy), buffers);
  });
}

}  // namespace spvox::c
