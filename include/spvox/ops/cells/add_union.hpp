// Adds sparse tensors whose active cells differ.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/cells/projection.hpp"
#include "spvox/ops/cells/merge_duplicates.hpp"
#include "spvox/ops/rows/combine.hpp"

namespace spvox {
namespace detail {

/// Candidates for `distinct_cells`, whose row `i` gives the `i`th key of each of two sets.
template <class Key>
struct KeysOfBoth {
  struct Outputs {
    int size;
    Key key;
    Key second;
  };

  Rows rows[2];
  const Key* keys[2];

  [[nodiscard]] static int fanout() { return 2; }

  [[nodiscard]] SPVOX_HOST_DEVICE Outputs outputs(int row) const {
    const bool in_first = row < rows[0].count();
    const bool in_second = row < rows[1].count();
    const Key second = in_second ? keys[1][row] : 0;
    return {in_first + in_second, in_first ? keys[0][row] : second, second};
  }

  SPVOX_HOST_DEVICE static Key next(Outputs& outputs) {
    const Key key = outputs.key;
    outputs.key = outputs.second;
    return key;
  }
};

template <class Device>
CellSet<Device> united_cells(std::string_view operation, const CellSet<Device>& a,
                             const CellSet<Device>& b, std::optional<int> capacity) {
  if (a.grid.shape != b.grid.shape || a.grid.batch_size != b.grid.batch_size) {
    fail(operation, "one term is a batch of ", a.grid.batch_size, " grids of ", a.grid.shape,
         " but the other of ", b.grid.batch_size, " grids of ", b.grid.shape,
         "; bring them to one resolution and batch size");
  }
  return a.grid.with_key_type([&]<class Key>(Key) {
    const KeysOfBoth<Key> both{{a.rows.view(), b.rows.view()},
                               {a.template keys_as<Key>(), b.template keys_as<Key>()}};
    const Rows rows{greater(a.rows.capacity, b.rows.capacity)};
    return distinct_cells<Key>(operation, a.device(), both, rows, a.grid, capacity);
  });
}

/// Cells without a grid have boxes of their own, and so keys that do not compare.
template <class Device>
Cells<Device> unite_anywhere(std::string_view operation, const Cells<Device>& a,
                             const Cells<Device>& b, std::optional<int> capacity) {
  if (a->grid.stride != b->grid.stride) {
    fail(operation, "the terms have the tensor strides ", a->grid.stride, " and ", b->grid.stride,
         "; bring them to one");
  }
  CellRange range(a->grid);
  const CellRange other(b->grid);
  for (int axis = 0; axis < a->grid.dimensions(); ++axis) {
    range.low[axis] = lesser(range.low[axis], other.low[axis]);
    range.high[axis] = greater(range.high[axis], other.high[axis]);
  }
  const auto grid =
      range.grid(operation, greater(a->grid.batch_size, b->grid.batch_size), a->grid.stride);
  const MapPlaces parts[] = {placed_rows(a), placed_rows(b)};
  const Projection unchanged[2]{};
  return merge_cells<Device>(
             operation, a.device(),
             project_cells(operation, a.device(), grid.dimensions(), parts, unchanged), grid,
             capacity, Strays::dropped)
      .first;
}

template <class Device>
Cells<Device> unite(std::string_view operation, const Cells<Device>& a, const Cells<Device>& b,
                    std::optional<int> capacity) {
  a.distinct(operation);
  b.distinct(operation);
  const auto all = a->grid.fitted || b->grid.fitted
                       ? unite_anywhere(operation, a, b, capacity)
                       : found_cells(operation, united_cells(operation, *a, *b, capacity));
  return all.after(b.checks).after(a.checks);
}

template <class T, class Device>
Tensor<T, 2, Device> add_gathered(const Device& device, Rows rows, const Gathered<T>& a,
                                  const Gathered<T>& b) {
  return tabulate<T>(device, rows, a.table.pitch, zip<Accumulator<T>>(Plus{}, a, b));
}

}  // namespace detail

/// `a + b`, with a sorted row for each cell that either has. Both have the same channels, and the
/// same grid and batch size or, if one has no grid, the same tensor stride. Waits once, unless a
/// capacity is stated.
template <class T, int Dim, class Device, class Other>
[[nodiscard]] SparseTensor<T, Dim, Device> add_union(const SparseTensor<T, Dim, Device>& a,
                                                     const SparseTensor<T, Dim, Other>& b,
                                                     std::optional<int> capacity = {}) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::check_capacity_option("add_union", capacity);
    detail::require_same_channels("add_union", a.channels(), "the second term", b.channels());
    detail::RowOperands operands("add_union", a);
    operands.add("the second term is", b.device());
    const auto second = operands.read("the second term is", b.features());

    const auto& a_cells = detail::untyped(a.coordinates());
    const auto& b_cells = detail::untyped(b.coordinates());
    const auto cells = detail::unite("add_union", a_cells, b_cells, capacity);
    const detail::Rows rows = cells.rows();
    const auto in_a = detail::search_cells(a.device(), *a_cells, cells.indices().data(), rows);
    const auto in_b = detail::search_cells(a.device(), *b_cells, cells.indices().data(), rows);
    return {detail::add_gathered<T>(a.device(), rows, {operands.input, operands.rows, in_a.data()},
                                    {second, b_cells.rows(), in_b.data()}),
            detail::typed<Dim>(cells)};
  }
}

/// That of the term on `input`, for a sum on `output`.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> add_union_backward(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& output,
    const Tensor<U, 2, Other>& gradient) {
  return detail::carry_back("add_union", detail::untyped(input), detail::untyped(output), gradient);
}

template <class A, class B, class Sum>
[[nodiscard]] auto add_union(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b,
                             std::optional<int> capacity = {}) {
  const auto y = spvox::add_union(a.value(), b.value(), capacity);
  return detail::derive_from_both("add_union", a, b, y,
                                  [terms = std::array{a.coordinates(), b.coordinates()},
                                   output = y.coordinates()](const auto& gradient, bool first) {
                                    return add_union_backward(terms[first ? 0 : 1], output,
                                                              gradient);
                                  });
}

}  // namespace spvox
