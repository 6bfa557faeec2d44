// Drops rows of a sparse tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "spvox/detail/kernel/select.hpp"
#include "spvox/ops/cells/find_rows.hpp"

namespace spvox {
namespace detail {

template <class Mask>
struct Unmasked {
  Rows rows;
  const Mask* mask;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t row) const {
    return row < rows.count() && convert<Accumulator<Mask>>(mask[row]) > Accumulator<Mask>{0};
  }
};

template <class Mask, class Device>
Selection select_unmasked(const Device& device, Rows rows, const Mask* mask,
                          std::optional<int> capacity) {
  return select_where("prune", device, rows.capacity, Unmasked<Mask>{rows, mask}, capacity);
}

/// Whether the row at a position in key order is kept.
struct KeptInKeyOrder {
  Rows rows;
  const std::int32_t* order;
  Places kept;

  SPVOX_HOST_DEVICE bool operator()(std::int64_t position) const {
    return position < rows.count() && kept.of(order[position]) >= 0;
  }
};

struct Renumber {
  Rows rows;
  Places kept;
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < rows.count()) order[i] = kept.of(order[i]);
  }
};

/// The `kept` rows of `cells`. A subset of sorted keys is sorted, so nothing is sorted again.
template <class Device>
CellSet<Device> kept_cells(const CellSet<Device>& cells, const Selection& kept) {
  const Device& device = cells.device();
  const Rows before = cells.rows.view();
  const Rows after = kept.rows.view();
  Selection by_key = kept;
  Buffer<std::int32_t> order;
  if (cells.order) {
    const KeptInKeyOrder is_kept{before, cells.order.get(), kept.places()};
    by_key = select_where("prune", device, before.capacity, is_kept, after.capacity);
    order = pick(device, by_key, cells.order.get());
    for_each(device, after.capacity, Renumber{after, kept.places(), order.get()});
  }
  const auto keys = cells.grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
    return pick(device, by_key, cells.template keys_as<Key>());
  });
  const Gathered<std::int32_t> indices{
      {cells.indices.data(), cells.grid.columns()}, before, kept.positions.get()};
  return {cells.grid, kept.rows,
          tabulate<std::int32_t>(device, after, cells.grid.columns(), indices), keys, order};
}

}  // namespace detail

/// The rows of `x` whose `mask` is above zero, in their order. The mask has a value for each row of
/// `x.features()`, and may hold flags, integers or logits. Waits once, unless a capacity is stated.
template <class T, int Dim, class Device, class Mask, class Other>
[[nodiscard]] SparseTensor<T, Dim, Device> prune(const SparseTensor<T, Dim, Device>& x,
                                                 const Tensor<Mask, 1, Other>& mask,
                                                 std::optional<int> capacity = {}) {
  if constexpr (detail::require_same_device<Device, Other>) {
    detail::check_capacity_option("prune", capacity);
    detail::RowOperands operands("prune", x);
    operands.add("the mask is", mask.device());
    const detail::Rows rows = operands.rows;
    if (mask.size() != rows.capacity) {
      detail::fail("prune", "the mask needs a value for each of the ", rows.capacity,
                   " rows of features, got ", mask.size());
    }
    const auto kept = detail::select_unmasked(x.device(), rows, mask.data(), capacity);
    const detail::Cells<Device>& all = detail::untyped(x.coordinates());
    const auto cells =
        detail::found_cells("prune", detail::kept_cells(all.distinct("prune"), kept), all.checks);
    const detail::Gathered<T> features{operands.input, rows, kept.positions.get()};
    return {detail::take_rows<T>(x.device(), kept.rows.view(), features),
            detail::typed<Dim>(cells)};
  }
}

/// Dropped rows get zeros.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> prune_backward(
    const Coordinates<Dim, Device>& input,
    const std::type_identity_t<Coordinates<Dim, Device>>& output,
    const Tensor<U, 2, Other>& gradient) {
  return detail::carry_back("prune", detail::untyped(input), detail::untyped(output), gradient);
}

template <class X, class Sum, class Mask>
[[nodiscard]] auto prune(const Tracked<X, Sum>& x, const Mask& mask,
                         std::optional<int> capacity = {}) {
  const auto y = spvox::prune(x.value(), mask, capacity);
  return detail::derive_from(
      x, y, [input = x.coordinates(), output = y.coordinates()](const auto& gradient) {
        return prune_backward(input, output, gradient);
      });
}

}  // namespace spvox
