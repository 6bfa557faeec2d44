// Coordinates and indice pairs.
#include <algorithm>
#include <cstdint>

#include "call.hpp"

namespace spvox::c {
namespace {

template <int Dim>
Extents<Dim> extents_of(const std::int32_t* values) {
  Extents<Dim> extents;
  for (int axis = 0; axis < Dim; ++axis) extents[axis] = values[axis];
  return extents;
}

/// Sets `*coordinates` to `make(indices, shape)`.
template <class Make>
spvox_status make_coordinates(const Call& call, const spvox_device* device,
                              const spvox_tensor* indices, const spvox_grid* grid,
                              spvox_coordinates** coordinates, const Make& make) {
  return call.visit(device, [&](const auto& on) {
    auto& result = call.given("the result", coordinates);
    const auto rows = call.borrow<const std::int32_t, 2>("indices", on, indices);
    const auto finish = [&](const auto& shape) {
      result = new spvox_coordinates{make(rows, shape)};
    };
    switch (call.given("grid", grid).dimensions) {
      case 1: return finish(extents_of<1>(grid->shape));
      case 2: return finish(extents_of<2>(grid->shape));
      case 3: return finish(extents_of<3>(grid->shape));
      case 4: return finish(extents_of<4>(grid->shape));
      default: call.fail("a grid has 1 to 4 dimensions, got ", grid->dimensions);
    }
  });
}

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

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_coordinates_create(const spvox_device* device, const spvox_tensor* indices,
                                      const spvox_grid* grid, spvox_coordinates** coordinates) {
  return make_coordinates(Call("coordinates_create"), device, indices, grid, coordinates,
                          [&]<int Dim, class Device>(const Tensor<const int32_t, 2, Device>& rows,
                                                     const Extents<Dim>& shape) {
                            return Coordinates<Dim, Device>(rows, shape, grid->batch_size);
                          });
}

spvox_status spvox_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                     const spvox_grid* grid, const spvox_tensor* cells,
                                     spvox_coordinates** coordinates) {
  const Call call("coordinates_merge");
  const auto merge = [&]<class Device>(const Tensor<const int32_t, 2, Device>& rows,
                                       const auto& shape) {
    const auto unused = Tensor<float, 2, Device>::zeros(rows.device(), {rows.extent(0), 1});
    const auto merged = merge_duplicates(unused, rows, shape, grid->batch_size, Merge::first);
    call.deliver("cells", find_rows(merged.coordinates(), rows), cells);
    return merged.coordinates();
  };
  return make_coordinates(call, device, indices, grid, coordinates, merge);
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

void spvox_pairs_destroy(spvox_pairs* pairs) { delete pairs; }
