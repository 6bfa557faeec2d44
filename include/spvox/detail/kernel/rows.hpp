// How many rows a sparse tensor has, when only the device may know.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/core/device.hpp"
#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"
#include "spvox/core/tensor.hpp"

namespace spvox::detail {

/// Rows are numbered with `int`. The margin lets kernels round a count up to whole tiles.
inline constexpr std::int64_t max_rows = 2'000'000'000;

inline int checked_rows(std::string_view operation, std::int64_t rows, std::string_view what) {
  if (rows > max_rows) {
    fail(operation, rows, " ", what, " are over the limit of ", max_rows, "; split the batch");
  }
  return static_cast<int>(rows);
}

inline void check_capacity_option(std::string_view operation, std::optional<int> capacity) {
  if (!capacity) return;
  require_at_least(operation, "capacity", *capacity, 1);
  checked_rows(operation, *capacity, "rows of capacity");
}

/// The row count as a kernel sees it. The host sizes launches and buffers by `capacity`.
struct Rows {
  int capacity = 0;
  /// Device memory; it exceeds `capacity` after an overflow. Null if every row is in use.
  const std::int32_t* device_count = nullptr;

  [[nodiscard]] SPVOX_HOST_DEVICE int count() const {
    return device_count ? lesser(*device_count, capacity) : capacity;
  }
};

/// `rows.count()` on the host. Waits if only the device knows it.
template <class Device>
int fetch_count(const Device& device, Rows rows) {
  return rows.device_count ? lesser(fetch(device, rows.device_count), rows.capacity)
                           : rows.capacity;
}

/// The owner of a `Rows`.
struct RowCount {
  int capacity = 0;
  Buffer<std::int32_t> device_count{};

  [[nodiscard]] Rows view() const { return {capacity, device_count.get()}; }

  /// Sizes an output whose row count a kernel has left in `device_count`. This is the one wait of
  /// an operation, and a stated capacity removes it.
  template <class Device>
  static RowCount settle(std::string_view operation, const Device& device,
                         const Buffer<std::int32_t>& device_count, std::optional<int> capacity) {
    if (capacity) return {*capacity, device_count};
    require_no_capture(operation, device, "state its capacity");
    return {fetch(device, device_count.get())};
  }

  template <class Target, class Device>
  [[nodiscard]] RowCount to(const Target& target, const Device& device) const {
    return {capacity, copy_to(target, device, device_count.get(), 1)};
  }
};

/// Checks a count of the caller's, for an operand that `subject` names, as in "the indices are".
template <class Device>
void check_count(std::string_view operation, std::string_view subject, const Device& device,
                 const Tensor<const std::int32_t, 1, Device>& count) {
  check_reachable(operation, subject, device, "the count is", count.device());
  if (count.size() != 1) fail(operation, "the count must be one value, got ", count.size());
}

/// Copies that count, which may be any number, since the caller will write the next frame's.
template <class Device>
RowCount counted_rows(const Device& device, int capacity,
                      const Tensor<const std::int32_t, 1, Device>& count) {
  return {capacity, copy_to(device, count.device(), count.data(), 1)};
}

}  // namespace spvox::detail
