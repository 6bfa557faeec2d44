// Drops rows of a sparse tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "spvox/core/select.hpp"
#include "spvox/ops/feature_rows.hpp"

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

/// The `kept` rows of `sites`. A subset of sorted keys is sorted, so nothing is sorted again.
template <int Dim, class Device>
Sites<Dim, Device> kept_sites(const Sites<Dim, Device>& sites, const Selection& kept) {
  const Device& device = sites.device();
  const Rows before = sites.rows.view();
  const Rows after = kept.rows.view();
  Selection by_key = kept;
  Buffer<std::int32_t> order;
  if (sites.order) {
    const KeptInKeyOrder is_kept{before, sites.order.get(), kept.places()};
    by_key = select_where("prune", device, before.capacity, is_kept, after.capacity);
    order = pick(device, by_key, sites.order.get());
    for_each(device, after.capacity, Renumber{after, kept.places(), order.get()});
  }
  const auto keys = sites.grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
    return pick(device, by_key, sites.template keys_as<Key>());
  });
  const Gathered<std::int32_t> indices{
      {sites.indices.data(), 1 + Dim}, before, kept.positions.get()};
  return {sites.grid, kept.rows, tabulate<std::int32_t>(device, after, 1 + Dim, indices), keys,
          order};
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
    const detail::Unmasked<std::remove_const_t<Mask>> unmasked{rows, mask.data()};
    const auto kept = detail::select_where("prune", x.device(), rows.capacity, unmasked, capacity);
    const auto cells = detail::coordinates_of(
        "prune", detail::kept_sites(detail::sites_of(x.coordinates()), kept));
    const detail::Gathered<T> features{operands.input, rows, kept.positions.get()};
    return {detail::tabulate<T>(x.device(), kept.rows.view(), x.channels(), features),
            detail::following(cells, x.coordinates())};
  }
}

}  // namespace spvox
