// Cells and pairs. python/spvox/_backend/cells.py describes the lists for a grid and a window.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "binding.hpp"

namespace spvox::python {
namespace {

using List = std::vector<int>;

/// Copies the sizes of a window, which lie between its first entry and `extra` last ones.
void unpack(const List& window, std::size_t extra, std::initializer_list<std::int32_t*> sizes) {
  const std::size_t dim = (window.size() - 1 - extra) / sizes.size();
  if (dim < 1 || dim > detail::max_dimensions) throw nb::value_error("spvox: no such window");
  for (auto next = window.begin() + 1; std::int32_t* target : sizes) {
    std::copy_n(next, dim, target);
    next += static_cast<std::ptrdiff_t>(dim);
  }
}

struct SignedWindow {
  spvox_kernel kernel{};
  std::int32_t stride[detail::max_dimensions]{};

  explicit SignedWindow(const List& window) {
    unpack(window, 1, {kernel.size, stride, kernel.dilation});
    kernel.from_zero = window.back();
  }
};

/// Rows may share a cell. Its errors have the name of the tensor that the caller made.
spvox_status create_cells(const spvox_device* device, const spvox_tensor* indices, const List& grid,
                          spvox_coordinates** cells) {
  const bool is_signed = grid.at(1) < 0;
  const Call call(is_signed ? "SparseTensor" : "SparseConvTensor");
  return call.visit(device, [&](const auto& on) {
    const auto rows = call.borrow<const std::int32_t, 2>("indices", on, indices);
    detail::Axes sizes = call.axes(&grid[1], static_cast<int>(grid.size()) - 1);
    for (int axis = 0; axis < sizes.size() && is_signed; ++axis) sizes[axis] = -sizes[axis];
    *cells = new spvox_coordinates{detail::cells_with_repeats(
        call.operation(), rows,
        is_signed ? detail::fit_grid(call.operation(), rows, sizes, grid[0])
                  : detail::Grid::checked(call.operation(), grid[0], sizes))};
  });
}

spvox_window window_of(const List& given) {
  spvox_window w{};
  unpack(given, 0, {w.kernel_size, w.stride, w.padding, w.dilation, w.output_padding});
  w.kind = given[0];
  return w;
}

/// Each window takes the outputs of the last strided one.
spvox_status prepare(const spvox_coordinates* input, const std::vector<spvox_window>& windows) {
  const Call call("pairs_create");
  return call.visit(input, [&](const auto& cells) {
    detail::PairPlan plan;
    for (const spvox_window& window : windows)
      plan.add({call.operation(), call.window(window, cells->grid.dimensions()), {}});
    detail::prepare_pairs(plan, cells);
  });
}

/// On `device`, which in a capture is not that of the cells.
spvox_status copy_indices(const spvox_device* device, const spvox_coordinates* known,
                          const spvox_tensor* target) {
  const Call call("coordinates_indices");
  return call.visit(known, [&]<class On>(const detail::Cells<On>& cells) {
    call.borrow<std::int32_t, 2>("indices", std::get<On>(device->held), target)
        .copy_from(cells.indices());
  });
}

std::tuple<int, bool, List> describe(const Cells& cells) {
  return std::visit(
      [](const auto& held) {
        List grid{held->grid.batch_size};
        grid.insert(grid.end(), held->grid.shape.begin(), held->grid.shape.end());
        return std::tuple(held.rows().capacity, held->repeats.has_value(), grid);
      },
      cells->held);
}

}  // namespace

void bind_cells(nb::module_& module, nb::class_<Device>& device) {
  nb::class_<Pairs>(module, "Pairs").def("output", [](const Pairs& pairs) {
    return Cells(spvox_pairs_output, pairs);
  });
  nb::class_<Cells> cells(module, "Cells");
  cells.def("describe", describe);
  cells.def("pairs", [](const Cells& input, const List& given) {
    const spvox_window window = window_of(given);
    return Pairs(spvox_pairs_create, input, &window);
  });
  cells.def("prepare", [](const Cells& input, const std::vector<List>& given) {
    std::vector<spvox_window> windows(given.size());
    std::ranges::transform(given, windows.begin(), window_of);
    call(prepare, input, windows);
  });
  cells.def("pairs_onto", [](const Cells& input, const Cells& target, const List& given) {
    const SignedWindow window(given);
    return Pairs(spvox_pairs_onto, input, target, &window.kernel, given[0]);
  });
  cells.def("derive", [](const Cells& input, int kind, const List& given) {
    const SignedWindow window(given);
    return Cells(spvox_coordinates_derive, input, kind, &window.stride[0], &window.kernel);
  });

  device.def("cells", [](const Device& d, nb::handle indices, const List& grid) {
    return Cells(create_cells, d, d.view(indices), grid);
  });
  device.def("listed_pairs", [](const Device& d, nb::handle neighbors, int input_rows) {
    return Pairs(spvox_listed_pairs_create, d, d.view(neighbors), input_rows);
  });
  device.def("indices", [](const Device& d, const Cells& known, nb::handle indices) {
    call(copy_indices, d, known, d.view(indices));
  });
  device.def("find", [](const Device& d, const Cells& known, nb::handle queries, nb::handle rows) {
    call(spvox_find_rows, known, d.view(queries), d.view(rows));
  });
  device.def("neighbors", [](const Device& d, const Pairs& pairs, nb::handle table) {
    call(spvox_pairs_neighbors, pairs, d.view(table));
  });
}

}  // namespace spvox::python
