// Coordinates.
#include <algorithm>
#include <cstdint>

#include "call.hpp"

namespace spvox::c {
namespace {

template <class Device>
detail::Grid grid_for(const Call& call, const Tensor<const std::int32_t, 2, Device>& /*indices*/,
                      const spvox_grid& grid) {
  return detail::Grid::checked(call.operation(), grid.batch_size,
                               call.axes(grid.shape, grid.dimensions));
}

template <class Device>
detail::Grid grid_for(const Call& call, const Tensor<const std::int32_t, 2, Device>& indices,
                      const spvox_no_grid& options) {
  return detail::fit_grid(call.operation(), indices,
                          call.axes(options.tensor_stride, options.dimensions), options.batch_size);
}

template <class Place>
spvox_status create(const spvox_device* device, const spvox_tensor* indices, const Place* place,
                    spvox_coordinates** coordinates, Repeats repeats = Repeats::rejected) {
  const Call call("coordinates_create");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", coordinates);
    const auto rows = call.borrow<const std::int32_t, 2>("indices", on, indices);
    const detail::Grid grid = grid_for(call, rows, call.given("grid", place));
    result = new spvox_coordinates{repeats == Repeats::allowed
                                       ? detail::cells_with_repeats(call.operation(), rows, grid)
                                       : detail::cells_from_indices(call.operation(), rows, grid)};
  });
}

template <class Device>
Tensor<std::int32_t, 1, Device> rows_at(const Call& call, const detail::Cells<Device>& known,
                                        const Tensor<const std::int32_t, 2, Device>& cells) {
  detail::Operands<Device> operands(call.operation(), known.device());
  return detail::find_cells(operands, known, cells);
}

template <class Place>
spvox_status merge(const spvox_device* device, const spvox_tensor* indices, const Place* place,
                   const spvox_tensor* cells, spvox_coordinates** coordinates) {
  const Call call("coordinates_merge");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", coordinates);
    const auto rows = call.borrow<const std::int32_t, 2>("indices", on, indices);
    const detail::Grid grid = grid_for(call, rows, call.given("grid", place));
    const auto merged =
        detail::merge_cells(call.operation(), on, rows, grid, {}, detail::Strays::rejected).first;
    call.deliver("cells", rows_at(call, merged, rows), cells);
    result = new spvox_coordinates{merged};
  });
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_coordinates_create(const spvox_device* device, const spvox_tensor* indices,
                                      const spvox_grid* grid, spvox_coordinates** coordinates) {
  return create(device, indices, grid, coordinates);
}

spvox_status spvox_repeated_coordinates_create(const spvox_device* device,
                                               const spvox_tensor* indices, const spvox_grid* grid,
                                               spvox_coordinates** coordinates) {
  return create(device, indices, grid, coordinates, Repeats::allowed);
}

spvox_status spvox_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                     const spvox_grid* grid, const spvox_tensor* cells,
                                     spvox_coordinates** coordinates) {
  return merge(device, indices, grid, cells, coordinates);
}

spvox_status spvox_counted_coordinates_create(const spvox_device* device,
                                              const spvox_tensor* indices,
                                              const spvox_tensor* count, const spvox_grid* grid,
                                              spvox_coordinates** coordinates) {
  const Call call("counted_coordinates_create");
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", coordinates);
    const auto rows = call.borrow<const int32_t, 2>("indices", on, indices);
    result = new spvox_coordinates{detail::cells_from_counted_indices(
        call.operation(), rows, grid_for(call, rows, call.given("grid", grid)),
        call.borrow<const int32_t, 1>("the count", on, count))};
  });
}

spvox_status spvox_signed_coordinates_create(const spvox_device* device,
                                             const spvox_tensor* indices,
                                             const spvox_no_grid* options,
                                             spvox_coordinates** coordinates) {
  return create(device, indices, options, coordinates);
}

spvox_status spvox_signed_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                            const spvox_no_grid* options, const spvox_tensor* cells,
                                            spvox_coordinates** coordinates) {
  return merge(device, indices, options, cells, coordinates);
}

spvox_status spvox_find_rows(const spvox_coordinates* coordinates, const spvox_tensor* cells,
                             const spvox_tensor* rows) {
  const Call call("find_rows");
  return call.visit(coordinates, [&](const auto& known) {
    const auto queries = call.borrow<const int32_t, 2>("cells", known.device(), cells);
    call.deliver("rows", rows_at(call, known, queries), rows);
  });
}

spvox_status spvox_coordinates_describe(const spvox_coordinates* coordinates, int64_t* rows,
                                        spvox_grid* grid) {
  const Call call("coordinates_describe");
  return call.visit(coordinates, [&](const auto& cells) {
    call.given("rows", rows) = detail::fetch_count(cells.device(), cells.rows());
    call.given("grid", grid) = {cells->grid.dimensions(), cells->grid.batch_size, {}};
    std::ranges::copy(cells->grid.shape, grid->shape);
  });
}

spvox_status spvox_coordinates_capacity(const spvox_coordinates* coordinates, int64_t* rows) {
  const Call call("coordinates_capacity");
  return call.visit(coordinates,
                    [&](const auto& cells) { call.given("rows", rows) = cells.rows().capacity; });
}

spvox_status spvox_coordinates_check(const spvox_coordinates* coordinates) {
  return Call("coordinates_check").visit(coordinates, [](const auto& cells) {
    cells.checks.raise_first(cells.device());
  });
}

spvox_status spvox_coordinates_indices(const spvox_coordinates* coordinates,
                                       const spvox_tensor* indices) {
  const Call call("coordinates_indices");
  return call.visit(coordinates,
                    [&](const auto& cells) { call.deliver("indices", cells.indices(), indices); });
}

void spvox_coordinates_destroy(spvox_coordinates* coordinates) { delete coordinates; }
