// Adds sparse tensors whose active cells differ.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/ops/combine.hpp"
#include "spvox/ops/find_rows.hpp"

namespace spvox {
namespace detail {

/// A source for `distinct_keys`, whose row `i` gives the `i`th key of each of two sets.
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

template <int Dim, class Device>
Sites<Dim, Device> united_sites(std::string_view operation, const Sites<Dim, Device>& a,
                                const Sites<Dim, Device>& b, std::optional<int> capacity) {
  if (a.grid.shape != b.grid.shape || a.grid.batch_size != b.grid.batch_size) {
    fail(operation, "one term is a batch of ", a.grid.batch_size, " grids of ", a.grid.shape,
         " but the other of ", b.grid.batch_size, " grids of ", b.grid.shape,
         "; bring them to one resolution and batch size");
  }
  return a.grid.with_key_type([&]<class Key>(Key) {
    const KeysOfBoth<Key> both{{a.rows.view(), b.rows.view()},
                               {a.template keys_as<Key>(), b.template keys_as<Key>()}};
    const Rows rows{greater(a.rows.capacity, b.rows.capacity)};
    const auto found = distinct_keys<Key>(operation, a.device(), both, rows, a.grid, capacity);
    return sites_from_keys(a.device(), a.grid, found);
  });
}

}  // namespace detail

/// `a + b`, with a sorted row for each cell that either has. Both have the same grid, batch size
/// and channels. Waits once, unless a capacity is stated.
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

    const auto& a_sites = detail::sites_of(a.coordinates());
    const auto& b_sites = detail::sites_of(b.coordinates());
    const auto all = detail::coordinates_of(
        "add_union", detail::united_sites("add_union", a_sites, b_sites, capacity));
    const auto cells = detail::following(detail::following(all, b.coordinates()), a.coordinates());
    const detail::Rows rows = detail::rows_of(cells);
    const auto in_a = detail::search_sites(a.device(), a_sites, cells.indices().data(), rows);
    const auto in_b = detail::search_sites(a.device(), b_sites, cells.indices().data(), rows);
    const auto sum = detail::zip<Accumulator<T>>(
        detail::Plus{}, detail::Gathered<T>{operands.input, operands.rows, in_a.data()},
        detail::Gathered<T>{second, b_sites.rows.view(), in_b.data()});
    return {detail::tabulate<T>(a.device(), rows, a.channels(), sum), cells};
  }
}

}  // namespace spvox
