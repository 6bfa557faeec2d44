// Convolution, pooling and sums of rows, with their gradients.
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "call.hpp"

namespace spvox::c {
namespace {

/// The status of `body(pairs, x)`, where `x` is `input` in its feature type.
template <class Body>
spvox_status on_pairs(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
                      const Body& body) {
  return call.visit(pairs, [&]<int Dim, class Device>(const IndicePairs<Dim, Device>& table) {
    const Device& on = pairs->runs_on ? std::get<Device>(*pairs->runs_on) : table.input().device();
    call.with_feature_type("the input", input, [&]<class T>(T) {
      body(table, call.borrow<const T, 2>("the input", on, input));
    });
  });
}

/// The status of `body(x)`, where `x` is `input` in its feature type.
template <int Rank, class Body>
spvox_status on_device(const Call& call, const spvox_device* device, const spvox_tensor* input,
                       const Body& body) {
  return call.visit(device, [&](const auto& on) {
    call.with_feature_type("the input", input, [&]<class T>(T) {
      body(call.borrow<const T, Rank>("the input", on, input));
    });
  });
}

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

/// The weight that `make` gives for `weight`, as values of `T` or of its sums. Results in TF32 are
/// not rounded.
template <class T, int Rank, class Device, class Make>
PackedWeight<T, Device> with_weight(const Call& call, const Device& device,
                                    const spvox_tensor* weight, const Make& make) {
  spvox_tensor stored = call.given("the weight", weight);
  if (std::is_same_v<T, Tf32> && stored.type == SPVOX_TF32) stored.type = SPVOX_FLOAT32;
  auto state = stored.type == type_code<T>()
                   ? make(call.borrow<const T, Rank>("the weight", device, &stored))
                   : make(call.borrow<const Accumulator<T>, Rank>("the weight", device, &stored));
  state.unrounded = true;
  return detail::Access::make<PackedWeight<T, Device>>(std::move(state));
}

/// All that a backward pass reads. It packs the transpose itself, and never the weight as it is.
template <class T, class Stored, int Rank, class Device>
detail::WeightState<T, Device> unpacked(const Tensor<const Stored, Rank, Device>& weight,
                                        int groups) {
  detail::Filter filter{};
  filter.shape = detail::filter_of(weight.shape(), groups);
  return {weight.device(),
          {weight.shape().begin(), weight.shape().end()},
          filter,
          {detail::Buffer<void>(), weight.data()},
          detail::is_narrow<Stored>};
}

static_assert(Reduction{SPVOX_MAX} == Reduction::max && Reduction{SPVOX_SUM} == Reduction::sum);
static_assert(CornerSide{SPVOX_TOP} == CornerSide::top &&
              CornerSide{SPVOX_LEFT} == CornerSide::left &&
              CornerSide{SPVOX_RIGHT} == CornerSide::right);

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_convolve(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, const spvox_tensor* bias, int32_t groups,
                            const spvox_tensor* output) {
  const Call call("convolve");
  const auto convolve = [&]<int Dim, class T, class Device>(const IndicePairs<Dim, Device>& table,
                                                            const Tensor<const T, 2, Device>& x) {
    const Device& on = x.device();
    const auto y = call.borrow<T, 2>("the output", on, output);
    FusedSteps<Tensor<T, 2, Device>> steps;
    steps.bias = call.borrow_if_given<const Accumulator<T>, 1>("the bias", on, bias);
    const auto packed = with_weight<T, Dim + 2>(call, on, weight, [&](const auto& w) {
      return detail::WeightState<T, Device>(detail::weight_state(pack_weight<T>(w, groups)));
    });
    convolve_into(rounded(x), table, packed, y, steps);
  };
  return on_pairs(call, pairs, input, convolve);
}

spvox_status spvox_convolve_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int32_t groups,
                                     const spvox_tensor* gradient,
                                     const spvox_tensor* input_gradient,
                                     const spvox_tensor* weight_gradient,
                                     const spvox_tensor* bias_gradient) {
  const Call call("convolve_backward");
  const auto backward = [&]<int Dim, class T, class Device>(const IndicePairs<Dim, Device>& table,
                                                            const Tensor<const T, 2, Device>& x) {
    using Sum = Accumulator<T>;
    const Device& on = x.device();
    const auto values = with_weight<T, Dim + 2>(
        call, on, weight, [&](const auto& w) { return unpacked<T>(w, groups); });
    GradientBuffers<T, Dim + 2, Device> buffers{
        call.borrow_if_given<T, 2>("the input's gradient", on, input_gradient),
        call.borrow_if_given<Sum, Dim + 2>("the weight's gradient", on, weight_gradient),
        call.borrow_if_given<Sum, 1>("the bias's gradient", on, bias_gradient)};
    const auto dy = call.borrow<const T, 2>("the gradient", on, gradient);
    if (std::is_same_v<T, Tf32> && buffers.bias) {  // it takes no product, and so no rounding
      convolve_backward_into(
          x, table, values, dy,
          GradientBuffers<T, Dim + 2, Device>{.bias = std::exchange(buffers.bias, {})});
    }
    convolve_backward_into(buffers.weight ? rounded(x) : x, table, values, rounded(dy), buffers);
  };
  return on_pairs(call, pairs, input, backward);
}

spvox_status spvox_pool(const spvox_pairs* pairs, const spvox_tensor* input, int32_t reduction,
                        const spvox_tensor* output) {
  const Call call("pool");
  return on_pairs(call, pairs, input, [&]<class X>(const auto& table, const X& x) {
    using T = typename X::value_type;
    pool_into(x, table, call.choice("reduction", reduction, Reduction::sum),
              call.borrow<T, 2>("the output", x.device(), output));
  });
}

spvox_status spvox_pool_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                 int32_t reduction, const spvox_tensor* gradient,
                                 const spvox_tensor* input_gradient) {
  const Call call("pool_backward");
  return on_pairs(call, pairs, input, [&]<class X>(const auto& table, const X& x) {
    using T = typename X::value_type;
    pool_backward_into(x, table, call.choice("reduction", reduction, Reduction::sum),
                       call.borrow<const T, 2>("the gradient", x.device(), gradient),
                       call.borrow<T, 2>("the input's gradient", x.device(), input_gradient));
  });
}

spvox_status spvox_sum_rows(const spvox_device* device, const spvox_tensor* values,
                            const spvox_tensor* targets, const spvox_tensor* sums) {
  constexpr std::string_view name = "sum_rows";
  const Call call(name);
  return on_device<2>(call, device, values, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    const auto rows = call.borrow<const int32_t, 1>("the targets", x.device(), targets);
    const auto output = call.borrow<T, 2>("the sums", x.device(), sums);
    if (rows.extent(0) != x.extent(0)) {
      call.fail("there are ", rows.extent(0), " targets for ", x.extent(0),
                " rows; give one for each");
    }
    const detail::RowOperands operands(name, x);
    detail::checked_channels(name, "channels", x.extent(1));
    const int count = detail::checked_rows(name, output.extent(0), "sums");
    call.deliver("the sums",
                 detail::scatter_sum<T>(x.device(), operands.input, rows.data(),
                                        operands.rows.capacity, count),
                 sums);
  });
}

spvox_status spvox_corner_pool(const spvox_device* device, const spvox_tensor* map, int32_t side,
                               const spvox_tensor* output) {
  const Call call("corner_pool");
  return on_device<4>(call, device, map, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    detail::corner_pool_as(x, call.choice("side", side, CornerSide::right),
                           call.borrow<T, 4>("the output", x.device(), output));
  });
}

spvox_status spvox_corner_pool_backward(const spvox_device* device, const spvox_tensor* map,
                                        int32_t side, const spvox_tensor* gradient,
                                        const spvox_tensor* map_gradient) {
  const Call call("corner_pool_backward");
  return on_device<4>(call, device, map, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    detail::corner_pool_backward_as(
        x, call.choice("side", side, CornerSide::right),
        call.borrow<const T, 4>("the gradient", x.device(), gradient),
        call.borrow<T, 4>("the map's gradient", x.device(), map_gradient));
  });
}
