// Pooling and sums of rows, with their gradients.
#include <cstdint>
#include <string_view>

#include "call.hpp"

namespace spvox::c {
namespace {

/// The status of `body(pairs, x)`, where `x` is `input` in its feature type.
template <class Body>
spvox_status on_pairs(const Call& call, const spvox_pairs* pairs, const spvox_tensor* input,
                      const Body& body) {
  return call.visit(pairs, [&](const auto& table) {
    call.with_input<2>(device_for(*pairs, table), input, [&](const auto& x) { body(table, x); });
  });
}

/// The same on coordinates.
template <class Body>
spvox_status on_samples(const Call& call, const spvox_coordinates* coordinates,
                        const spvox_tensor* input, const Body& body) {
  return call.visit(coordinates, [&](const auto& cells) {
    call.with_input<2>(cells.device(), input, [&](const auto& x) {
      if (x.extent(0) != cells.rows().capacity)
        call.fail("the input needs ", cells.rows().capacity, " rows, got the shape ", x.shape());
      detail::checked_channels(call.operation(), "channels", x.extent(1));
      body(cells, x);
    });
  });
}

static_assert(Reduction{SPVOX_MAX} == Reduction::max && Reduction{SPVOX_SUM} == Reduction::sum);
static_assert(CornerSide{SPVOX_TOP} == CornerSide::top &&
              CornerSide{SPVOX_LEFT} == CornerSide::left &&
              CornerSide{SPVOX_RIGHT} == CornerSide::right);

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_pool(const spvox_pairs* pairs, const spvox_tensor* input, int32_t reduction,
                        const spvox_tensor* output) {
  const Call call("pool");
  return on_pairs(call, pairs, input, [&]<class X>(const auto& table, const X& x) {
    using T = typename X::value_type;
    detail::pool_as(call.operation(), x, table, call.choice("reduction", reduction, Reduction::sum),
                    call.borrow<T, 2>("the output", x.device(), output));
  });
}

spvox_status spvox_pool_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                 int32_t reduction, const spvox_tensor* gradient,
                                 const spvox_tensor* input_gradient) {
  const Call call("pool_backward");
  return on_pairs(call, pairs, input, [&]<class X>(const auto& table, const X& x) {
    using T = typename X::value_type;
    detail::pool_backward_as(call.operation(), x, table,
                             call.choice("reduction", reduction, Reduction::sum),
                             call.borrow<const T, 2>("the gradient", x.device(), gradient),
                             call.borrow<T, 2>("the input's gradient", x.device(), input_gradient));
  });
}

spvox_status spvox_global_pool(const spvox_coordinates* coordinates, const spvox_tensor* input,
                               int32_t reduction, const spvox_tensor* output) {
  const Call call("global_pool");
  return on_samples(call, coordinates, input, [&]<class X>(const auto& cells, const X& x) {
    using T = typename X::value_type;
    detail::global_pool_as(call.operation(), x, cells,
                           call.choice("reduction", reduction, Reduction::sum),
                           call.borrow<T, 2>("the output", x.device(), output));
  });
}

spvox_status spvox_global_pool_backward(const spvox_coordinates* coordinates,
                                        const spvox_tensor* input, int32_t reduction,
                                        const spvox_tensor* gradient,
                                        const spvox_tensor* input_gradient) {
  const Call call("global_pool_backward");
  return on_samples(call, coordinates, input, [&]<class X>(const auto& cells, const X& x) {
    using T = typename X::value_type;
    detail::global_pool_backward_as(
        call.operation(), x, cells, call.choice("reduction", reduction, Reduction::sum),
        call.borrow<const T, 2>("the gradient", x.device(), gradient),
        call.borrow<T, 2>("the input's gradient", x.device(), input_gradient));
  });
}

spvox_status spvox_sum_rows(const spvox_device* device, const spvox_tensor* values,
                            const spvox_tensor* targets, const spvox_tensor* sums) {
  constexpr std::string_view name = "sum_rows";
  const Call call(name);
  return call.on_device<2>(device, values, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    const auto rows = call.borrow<const int32_t, 1>("the targets", x.device(), targets);
    const auto output = call.borrow<T, 2>("the sums", x.device(), sums);
    if (rows.extent(0) != x.extent(0)) {
      call.fail("there are ", rows.extent(0), " targets for ", x.extent(0),
                " rows; give one for each");
    }
    detail::checked_channels(name, "channels", x.extent(1));
    const Tensor<T, 2, typename X::device_type> result(x.device(), {output.extent(0), x.extent(1)});
    detail::pool_by_index(name, x, rows.data(), Reduction::sum, result);
    call.deliver("the sums", result, sums);
  });
}

spvox_status spvox_corner_pool(const spvox_device* device, const spvox_tensor* map, int32_t side,
                               const spvox_tensor* output) {
  const Call call("corner_pool");
  return call.on_device<4>(device, map, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    detail::corner_pool_as(x, call.choice("side", side, CornerSide::right),
                           call.borrow<T, 4>("the output", x.device(), output));
  });
}

spvox_status spvox_corner_pool_backward(const spvox_device* device, const spvox_tensor* map,
                                        int32_t side, const spvox_tensor* gradient,
                                        const spvox_tensor* map_gradient) {
  const Call call("corner_pool_backward");
  return call.on_device<4>(device, map, [&]<class X>(const X& x) {
    using T = typename X::value_type;
    detail::corner_pool_backward_as(
        x, call.choice("side", side, CornerSide::right),
        call.borrow<const T, 4>("the gradient", x.device(), gradient),
        call.borrow<T, 4>("the map's gradient", x.device(), map_gradient));
  });
}
