// Indice pairs, and the cells that a kernel leads to.
#include <cstdint>
#include <variant>

#include "call.hpp"

namespace spvox::c {
namespace {

using detail::extents_of;

template <int Dim, class Device>
IndicePairs<Dim, Device> pairs_of(const Call& call, const Coordinates<Dim, Device>& input,
                                  const spvox_window& window) {
  const auto kernel_size = extents_of<Dim>(window.kernel_size);
  const auto stride = extents_of<Dim>(window.stride);
  const auto padding = extents_of<Dim>(window.padding);
  const auto dilation = extents_of<Dim>(window.dilation);
  const StridedPairOptions<Dim> strided{kernel_size, stride, padding, dilation};
  switch (call.choice("the window's kind", window.kind, SPVOX_INVERSE)) {
    case SPVOX_SUBMANIFOLD:
      return submanifold_pairs(input, SubmanifoldPairOptions<Dim>{kernel_size, dilation});
    case SPVOX_TRANSPOSED:
      return transposed_pairs(
          input, TransposedPairOptions<Dim>{kernel_size, stride, padding,
                                            extents_of<Dim>(window.output_padding), dilation});
    case SPVOX_INVERSE: return inverse_pairs(strided_pairs(input, strided));
    default: return strided_pairs(input, strided);
  }
}

template <int Dim>
KernelOptions<Dim> kernel_of(const Call& call, const spvox_kernel* given) {
  const spvox_kernel& kernel = call.given("kernel", given);
  return {extents_of<Dim>(kernel.size), extents_of<Dim>(kernel.dilation), kernel.from_zero == 0};
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_coordinates_derive(const spvox_coordinates* input, int32_t kind,
                                      const int32_t* stride, const spvox_kernel* kernel,
                                      spvox_coordinates** coordinates) {
  const Call call("coordinates_derive");
  return call.visit(input, [&]<int Dim, class Device>(const Coordinates<Dim, Device>& cells) {
    auto& result = call.given("the result", coordinates);
    const auto step = extents_of<Dim>(&call.given("stride", stride));
    if (call.choice("kind", kind, SPVOX_GENERATED) == SPVOX_FLOOR) {
      result = new spvox_coordinates{floor_cells(cells, step)};
      return;
    }
    const auto offsets = kernel_of<Dim>(call, kernel);
    result = new spvox_coordinates{kind == SPVOX_EXPANDED ? expanded_cells(cells, step, offsets)
                                                          : generated_cells(cells, step, offsets)};
  });
}

spvox_status spvox_pairs_onto(const spvox_coordinates* input, const spvox_coordinates* target,
                              const spvox_kernel* kernel, int32_t transposed, spvox_pairs** pairs) {
  const Call call("pairs_onto");
  return call.visit(input, [&]<int Dim, class Device>(const Coordinates<Dim, Device>& cells) {
    auto& result = call.given("the result", pairs);
    const auto* onto = std::get_if<Coordinates<Dim, Device>>(&call.given("target", target).held);
    if (!onto) call.fail("the target must have the input's device and its ", Dim, " dimensions");
    const auto offsets = kernel_of<Dim>(call, kernel);
    result = new spvox_pairs{transposed != 0 ? transposed_pairs_onto(cells, *onto, offsets)
                                             : pairs_onto(cells, *onto, offsets)};
  });
}

spvox_status spvox_pairs_create(const spvox_coordinates* coordinates, const spvox_window* window,
                                spvox_pairs** pairs) {
  const Call call("pairs_create");
  return call.visit(coordinates, [&](const auto& cells) {
    auto& result = call.given("the result", pairs);
    result = new spvox_pairs{pairs_of(call, cells, call.given("window", window))};
  });
}

spvox_status spvox_pairs_output(const spvox_pairs* pairs, spvox_coordinates** coordinates) {
  const Call call("pairs_output");
  return call.visit(pairs, [&](const auto& table) {
    auto& result = call.given("the result", coordinates);
    result = new spvox_coordinates{table.output()};
  });
}

spvox_status spvox_pairs_neighbors(const spvox_pairs* pairs, const spvox_tensor* neighbors) {
  const Call call("pairs_neighbors");
  return call.visit(
      pairs, [&](const auto& table) { call.deliver("neighbors", table.neighbors(), neighbors); });
}

spvox_status spvox_pairs_on_device(const spvox_pairs* pairs, const spvox_device* device,
                                   spvox_pairs** moved) {
  const Call call("pairs_on_device");
  return call.visit(pairs, [&]<int Dim, class Device>(const IndicePairs<Dim, Device>& table) {
    auto& result = call.given("the result", moved);
    const auto* on = std::get_if<Device>(&call.given("device", device).held);
    if (!on) call.fail("the device must be of the pairs' kind");
    result = new spvox_pairs{table, *on};
  });
}

void spvox_pairs_destroy(spvox_pairs* pairs) { delete pairs; }
