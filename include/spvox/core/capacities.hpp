// The capacities that were stated on the way to a result, kept to report an overflow afterwards.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/core/error.hpp"
#include "spvox/core/rows.hpp"

namespace spvox::detail {

/// An immutable list in the order of the operations. It is null unless one stated a capacity.
class Capacities {
 public:
  Capacities() = default;

  /// That of one operation, whose name is a literal.
  template <class Grid>
  Capacities(std::string_view operation, const Grid& grid, const RowCount& rows) {
    if (rows.needed) *this = List{{operation, {grid.shape.begin(), grid.shape.end()}, rows}};
  }

  /// `earlier`, and then those of this list that it lacks.
  [[nodiscard]] Capacities after(const Capacities& earlier) const {
    if (!list_ || !earlier.list_ || list_ == earlier.list_) return list_ ? *this : earlier;
    List both = *earlier.list_;
    for (const Stated& own : *list_) {
      const auto same = [&](const Stated& held) { return held.rows.needed == own.rows.needed; };
      if (std::ranges::none_of(both, same)) both.push_back(own);
    }
    return both;
  }

  template <class Target, class Device>
  [[nodiscard]] Capacities to(const Target& target, const Device& device) const {
    if (!list_) return {};
    List copy = *list_;
    for (Stated& stated : copy) stated.rows = stated.rows.to(target, device);
    return copy;
  }

  template <class Device>
  void check(const Device& device) const {
    if (!list_) return;
    for (const auto& [operation, shape, rows] : *list_) {
      const std::int32_t needed = fetch(device, rows.needed.get());
      if (needed <= rows.capacity) continue;
      throw CapacityError(
          message(operation, "found ", needed, " rows on the grid ", shape, " but the capacity is ",
                  rows.capacity, "; raise it to at least ", needed),
          needed);
    }
  }

 private:
  struct Stated {
    std::string_view operation;
    std::vector<int> shape;
    RowCount rows;
  };
  using List = std::vector<Stated>;

  Capacities(List list) : list_(std::make_shared<const List>(std::move(list))) {}

  std::shared_ptr<const List> list_;
};

}  // namespace spvox::detail
