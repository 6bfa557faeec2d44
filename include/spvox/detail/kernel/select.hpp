// Stream compaction: the positions at which a predicate holds, in order.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/core/device.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// Turns `marks[count]`, each 0 or 1, into their running sum, and settles their total.
template <class Device>
RowCount count_marks(std::string_view operation, const Device& device,
                     const Buffer<std::int32_t>& marks, int count, std::optional<int> capacity) {
  if (count == 0) {
    return RowCount::settle(operation, device, allocate_zeros<std::int32_t>(device, 1), capacity);
  }
  inclusive_sum(device, marks.get(), count);
  return RowCount::settle(operation, device, {marks, marks.get() + count - 1}, capacity);
}

/// Where a running sum of marks sends each position.
struct Places {
  const std::int32_t* so_far;
  int capacity;

  /// -1 if `i` is unmarked or beyond the capacity.
  [[nodiscard]] SPVOX_HOST_DEVICE int of(std::int64_t i) const {
    const int before = i == 0 ? 0 : so_far[i - 1];
    return so_far[i] > before && before < capacity ? before : -1;
  }
};

struct Selection {
  RowCount rows;
  Buffer<std::int32_t> positions;  // [rows.capacity]
  Buffer<std::int32_t> so_far;     // [count]

  [[nodiscard]] Places places() const { return {so_far.get(), rows.capacity}; }
};

template <class Predicate>
struct Mark {
  Predicate predicate;
  std::int32_t* marks;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const { marks[i] = predicate(i); }
};

struct ListPositions {
  Places places;
  std::int32_t* positions;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (const int place = places.of(i); place >= 0) positions[place] = static_cast<std::int32_t>(i);
  }
};

/// Waits once, unless a capacity is stated.
template <class Device, class Predicate>
Selection select_where(std::string_view operation, const Device& device, int count,
                       const Predicate& predicate, std::optional<int> capacity) {
  const auto marks = allocate<std::int32_t>(device, count);
  for_each(device, count, Mark<Predicate>{predicate, marks.get()});
  const RowCount rows = count_marks(operation, device, marks, count, capacity);
  Selection selection{rows, allocate<std::int32_t>(device, rows.capacity), marks};
  for_each(device, count, ListPositions{selection.places(), selection.positions.get()});
  return selection;
}

/// `target[i] = source[positions[i]]`.
template <class T>
struct Pick {
  Rows rows;
  const std::int32_t* positions;
  const T* source;
  T* target;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < rows.count()) target[i] = source[positions[i]];
  }
};

/// The selected ones of `values`.
template <class T, class Device>
Buffer<T> pick(const Device& device, const Selection& selection, const T* values) {
  auto picked = allocate<T>(device, selection.rows.capacity);
  for_each(device, selection.rows.capacity,
           Pick<T>{selection.rows.view(), selection.positions.get(), values, picked.get()});
  return picked;
}

}  // namespace spvox::detail
