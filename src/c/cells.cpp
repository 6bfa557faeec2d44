// Coordinates.
#include <algorithm>
#include <cstdint>

#include "call.hpp"

namespace spvox::c {
namespace {

/// The last arguments of `Coordinates` and `merge_duplicates`, given to `use`.
template <int Dim, class Use>
auto with_place(const spvox_grid& grid, const Use& use) {
  return use(detail::extents_of<Dim>(grid.shape), grid.batch_size);
}

template <int Dim, class Use>
auto with_place(const spvox_no_grid& options, const Use& use) {
  return use(NoGrid<Dim>{detail::extents_of<Dim>(options.tensor_stride), options.batch_size});
}

/// Sets `*coordinates` to `make(indices, place...)`.
template <class Place, class Make>
spvox_status make_coordinates(const Call& call, const spvox_device* device,
                              const spvox_tensor* indices, const Place* place,
                              spvox_coordinates** coordinates, const Make& make) {
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", coordinates);
    const auto rows = call.borrow<const std::int32_t, 2>("indices", on, indices);
    const auto finish = [&](const auto&... last) {
      result = new spvox_coordinates{make(rows, last...)};
    };
    switch (call.given("grid", place).dimensions) {
      case 1: return with_place<1>(*place, finish);
      case 2: return with_place<2>(*place, finish);
      case 3: return with_place<3>(*place, finish);
      case 4: return with_place<4>(*place, finish);
      default: call.fail("a grid has 1 to 4 dimensions, got ", place->dimensions);
    }
  });
}

template <class Place>
spvox_status create(const spvox_device* device, const spvox_tensor* indices, const Place* place,
                    spvox_coordinates** coordinates) {
  return make_coordinates(
      Call("coordinates_create"), device, indices, place, coordinates,
      []<class Device, int Dim, template <int> class Bounds>(
          const Tensor<const std::int32_t, 2, Device>& rows, const Bounds<Dim>& bounds,
          auto... batch) { return Coordinates<Dim, Device>(rows, bounds, batch...); });
}

template <class Place>
spvox_status merge(const spvox_device* device, const spvox_tensor* indices, const Place* place,
                   const spvox_tensor* cells, spvox_coordinates** coordinates) {
  const Call call("coordinates_merge");
  const auto distinct = [&]<class Device>(const Tensor<const std::int32_t, 2, Device>& rows,
                                          const auto&... last) {
    const auto unused = Tensor<float, 2, Device>::zeros(rows.device(), {rows.extent(0), 1});
    const auto merged = merge_duplicates(unused, rows, last..., Merge::first);
    call.deliver("cells", find_rows(merged.coordinates(), rows), cells);
    return merged.coordinates();
  };
  return make_coordinates(call, device, indices, place, coordinates, distinct);
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_coordinates_create(const spvox_device* device, const spvox_tensor* indices,
                                      const spvox_grid* grid, spvox_coordinates** coordinates) {
  return create(device, indices, grid, coordinates);
}

spvox_status spvox_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                     const spvox_grid* grid, const spvox_tensor* cells,
                                     spvox_coordinates** coordinates) {
  return merge(device, indices, grid, cells, coordinates);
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
    call.deliver("rows", find_rows(known, queries), rows);
  });
}

spvox_status spvox_coordinates_describe(const spvox_coordinates* coordinates, int64_t* rows,
                                        spvox_grid* grid) {
  const Call call("coordinates_describe");
  return call.visit(coordinates, [&](const auto& cells) {
    call.given("rows", rows) = cells.rows();
    const auto dimensions = static_cast<int32_t>(cells.indices().extent(1) - 1);
    call.given("grid", grid) = {dimensions, cells.batch_size(), {}};
    std::ranges::copy(cells.shape(), grid->shape);
  });
}

spvox_status spvox_coordinates_indices(const spvox_coordinates* coordinates,
                                       const spvox_tensor* indices) {
  const Call call("coordinates_indices");
  return call.visit(coordinates,
                    [&](const auto& cells) { call.deliver("indices", cells.indices(), indices); });
}

void spvox_coordinates_destroy(spvox_coordinates* coordinates) { delete coordinates; }
