// Indice pairs, and the cells that a kernel leads to.
#include <cstdint>
#include <optional>
#include <variant>

#include "call.hpp"

namespace spvox::c {
namespace {

using detail::ConvKind;

static_assert(ConvKind{SPVOX_STRIDED} == ConvKind::regular &&
              ConvKind{SPVOX_INVERSE} == ConvKind::inverse);

template <class Device>
detail::Pairs<Device> pairs_of(const Call& call, const detail::Cells<Device>& input,
                               const spvox_window& given, std::optional<int> capacity) {
  detail::check_capacity_option(call.operation(), capacity);
  const detail::Window window = call.window(given, input->grid.dimensions());
  const auto pairs = detail::find_any_pairs(call.operation(), input, window, capacity);
  return given.kind == SPVOX_INVERSE ? detail::undo_pairs(call.operation(), pairs) : pairs;
}

spvox_status create_pairs(const Call& call, const spvox_coordinates* coordinates,
                          const spvox_window* window, std::optional<int> capacity,
                          spvox_pairs** pairs) {
  return call.visit(coordinates, [&](const auto& cells) {
    auto& result = call.given("the result", pairs);
    result = new spvox_pairs{pairs_of(call, cells, call.given("window", window), capacity)};
  });
}

detail::Offsets offsets_of(const Call& call, const spvox_kernel* given, int dimensions) {
  const spvox_kernel& kernel = call.given("kernel", given);
  return {call.axes(kernel.size, dimensions), call.axes(kernel.dilation, dimensions),
          kernel.from_zero == 0};
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_coordinates_derive(const spvox_coordinates* input, int32_t kind,
                                      const int32_t* stride, const spvox_kernel* kernel,
                                      spvox_coordinates** coordinates) {
  const Call call("coordinates_derive");
  return call.visit(input, [&](const auto& cells) {
    auto& result = call.given("the result", coordinates);
    const auto step = call.axes(&call.given("stride", stride), cells->grid.dimensions());
    result =
        new spvox_coordinates{call.choice("kind", kind, SPVOX_GENERATED) == SPVOX_FLOOR
                                  ? detail::floor_cells_as(call.operation(), cells, step, {})
                                  : detail::spread_cells_as(call.operation(), cells,
                                                            offsets_of(call, kernel, step.size()),
                                                            step, kind == SPVOX_GENERATED, {})};
  });
}

spvox_status spvox_pairs_onto(const spvox_coordinates* input, const spvox_coordinates* target,
                              const spvox_kernel* kernel, int32_t transposed, spvox_pairs** pairs) {
  const Call call("pairs_onto");
  return call.visit(input, [&]<class Cells>(const Cells& cells) {
    auto& result = call.given("the result", pairs);
    const int dimensions = cells->grid.dimensions();
    const auto* onto = std::get_if<Cells>(&call.given("target", target).held);
    if (!onto || (*onto)->grid.dimensions() != dimensions)
      call.fail("the target must have the input's device and its ", dimensions, " dimensions");
    const bool up = transposed != 0;
    result = new spvox_pairs{detail::find_pairs_between(call.operation(), up ? *onto : cells,
                                                        up ? cells : *onto,
                                                        offsets_of(call, kernel, dimensions), up)};
  });
}

spvox_status spvox_pairs_create(const spvox_coordinates* coordinates, const spvox_window* window,
                                spvox_pairs** pairs) {
  return create_pairs(Call("pairs_create"), coordinates, window, std::nullopt, pairs);
}

spvox_status spvox_bounded_pairs_create(const spvox_coordinates* coordinates,
                                        const spvox_window* window, int32_t capacity,
                                        spvox_pairs** pairs) {
  return create_pairs(Call("bounded_pairs_create"), coordinates, window, capacity, pairs);
}

spvox_status spvox_listed_pairs_create(const spvox_device* device, const spvox_tensor* neighbors,
                                       int32_t input_rows, spvox_pairs** pairs) {
  const Call call("listed_pairs_create");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", pairs);
    const auto table = call.borrow<const std::int32_t, 2>("neighbors", on, neighbors);
    result = new spvox_pairs{detail::listed_pairs(call.operation(), table, input_rows)};
  });
}

spvox_status spvox_pairs_output(const spvox_pairs* pairs, spvox_coordinates** coordinates) {
  const Call call("pairs_output");
  return call.visit(pairs, [&](const auto& table) {
    auto& result = call.given("the result", coordinates);
    result = new spvox_coordinates{table.given_output()};
  });
}

spvox_status spvox_pairs_neighbors(const spvox_pairs* pairs, const spvox_tensor* neighbors) {
  const Call call("pairs_neighbors");
  return call.visit(pairs, [&](const auto& table) {
    call.deliver("neighbors", detail::neighbors_of(table), neighbors);
  });
}

spvox_status spvox_pairs_on_device(const spvox_pairs* pairs, const spvox_device* device,
                                   spvox_pairs** moved) {
  const Call call("pairs_on_device");
  return call.visit(pairs, [&]<class Device>(const detail::Pairs<Device>& table) {
    auto& result = call.given("the result", moved);
    const auto* on = std::get_if<Device>(&call.given("device", device).held);
    if (!on) call.fail("the device must be of the pairs' kind");
    result = new spvox_pairs{table, *on};
  });
}

void spvox_pairs_destroy(spvox_pairs* pairs) { delete pairs; }
