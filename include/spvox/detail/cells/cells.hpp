// What `Coordinates` hold, and every operator takes.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cells/pending_checks.hpp"

namespace spvox::detail {

template <class Device>
struct Cells {
  std::shared_ptr<const CellSet<Device>> set;
  /// Not part of the set: a U-Net returns to the same one by way of more capacities.
  PendingChecks checks{};

  const CellSet<Device>& operator*() const { return *set; }
  const CellSet<Device>* operator->() const { return set.get(); }

  [[nodiscard]] const Device& device() const { return set->device(); }
  [[nodiscard]] Rows rows() const { return set->rows.view(); }
  [[nodiscard]] bool same_as(const Cells& other) const { return set == other.set; }

  /// For an operation that has no rule for rows that share a cell.
  const CellSet<Device>& distinct(std::string_view operation) const {  // NOLINT(*-use-nodiscard)
    if (!set->repeats) return *set;
    fail(operation, "the ", rows().capacity, " rows lie in ", merged().rows().capacity,
         " cells, and this takes one row for each; use merge_duplicates first");
  }

  /// With one row for each cell.
  [[nodiscard]] Cells merged() const { return {set->repeats ? set->repeats->cells : set, checks}; }
  /// Null unless rows share a cell.
  [[nodiscard]] std::shared_ptr<const CellSet<Device>> repeated() const {
    return set->repeats ? set : nullptr;
  }

  /// As the caller numbers them.
  [[nodiscard]] const Tensor<const std::int32_t, 2, Device>& indices() const {
    return set->placed ? *set->placed : set->indices;
  }
  [[nodiscard]] Matrix<const std::int32_t> index_matrix() const {
    return {indices().data(), set->grid.columns()};
  }

  /// For a result that depends on a tensor with the `earlier` checks, and so reports its faults
  /// too.
  [[nodiscard]] Cells after(const PendingChecks& earlier) const {
    return {set, checks.after(earlier)};
  }

  /// A copy without the cached pairs, and with no origin.
  template <class Target>
  [[nodiscard]] Cells<Target> to(const Target& target) const {
    const auto copy_of = [&](const CellSet<Device>& own) {
      const int capacity = own.rows.capacity;
      const auto keys = own.grid.with_key_type([&]<class Key>(Key) -> Buffer<void> {
        return copy_to(target, device(), own.template keys_as<Key>(), capacity);
      });
      return CellSet<Target>{own.grid, own.rows.to(target, device()), own.indices.to(target), keys,
                             copy_to(target, device(), own.order.get(), capacity)};
    };
    CellSet<Target> copy = copy_of(*set);
    if (const auto& repeats = set->repeats) {
      const auto cells = share(copy_of(*repeats->cells));
      copy.repeats = {cells, copy_to(target, device(), repeats->cell_of_row.get(), rows().capacity),
                      copy_to(target, device(), repeats->starts.get(), cells->rows.capacity + 1)};
      copy.cache = cells->cache;
    }
    return {share(std::move(copy)), checks.to(target, device())};
  }
};

/// The cells that `operation` found, in input with the `earlier` checks.
template <class Device>
Cells<Device> found_cells(std::string_view operation,
                          const std::shared_ptr<const CellSet<Device>>& set,
                          const PendingChecks& earlier = {}) {
  return {set, capacity_check(operation, set->grid, set->rows).after(earlier)};
}

template <class Device>
Cells<Device> found_cells(std::string_view operation, CellSet<Device>&& set,
                          const PendingChecks& earlier = {}) {
  return found_cells(operation, share(std::move(set)), earlier);
}

}  // namespace spvox::detail
