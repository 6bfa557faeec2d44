// Looks up rows by their numbers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/detail/ops/stray_value.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

template <class Index>
struct FindStrayIndex {
  Rows table_rows;
  const Index* indices;
  FirstFault::View faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    if (indices[i] < 0 || indices[i] >= table_rows.count()) faults.note(i);
  }
};

/// Waits once, to report the first index that the table lacks.
template <class Index, class Device>
void check_row_indices(std::string_view operation, const Device& device, const Index* indices,
                       int count, Rows table_rows) {
  const FirstFault faults(device);
  for_each(device, count, FindStrayIndex<Index>{table_rows, indices, faults.view()});
  check_stray_value(operation, device, faults, indices, table_rows, [=](const StrayValue& index) {
    fail(operation, "index ", index.value, " at position ", index.position, " is outside the ",
         index.limit, " rows of the table; indices count from 0");
  });
}

template <std::size_t Rank>
Shape<Rank + 1> with_channels(const std::array<std::int64_t, Rank>& shape, std::int64_t channels) {
  Shape<Rank + 1> longer;
  std::ranges::copy(shape, longer.begin());
  longer.back() = channels;
  return longer;
}

/// Runs on the device of the indices, and converts the rows to `T`.
template <class T, class Table, class Stored, int Rank, class Device>
Tensor<T, Rank + 1, Device> gather_rows_as(std::string_view operation, const Table& table,
                                           const Tensor<Stored, Rank, Device>& indices) {
  using Index = std::remove_const_t<Stored>;
  static_assert(std::is_same_v<Index, std::int32_t> || std::is_same_v<Index, std::int64_t>,
                "spvox: row indices are std::int32_t or std::int64_t; convert them with .cast");
  const Device& device = indices.device();
  Operands<Device> operands(operation, device);
  operands.add("the table is", table.device());
  const Gathered<typename Table::value_type, Index> rows{
      operands.read("the table is", matrix_of(table)), rows_of(operation, table), indices.data()};
  const int count = checked_rows(operation, indices.size(), "indices");
  check_row_indices(operation, device, rows.indices, count, rows.table_rows);

  return take_rows<T>(device, {count}, rows)
      .template reshape<Rank + 1>(with_channels(indices.shape(), rows.table.pitch));
}

template <class Result, class Table, class Index, int Rank, class T, class Device>
Tensor<Result, 2, Device> gather_rows_backward_as(
    std::string_view operation, const Table& table, const Tensor<Index, Rank, Device>& indices,
    const Tensor<const T, Rank + 1, Device>& gradient) {
  const Device& device = indices.device();
  Operands<Device> operands(operation, device);
  operands.add("the table is", table.device());
  const auto values =
      read_gradient(operands, gradient, with_channels(indices.shape(), matrix_of(table).extent(1)));
  const Rows rows = rows_of(operation, table);
  const int count = checked_rows(operation, indices.size(), "indices");
  check_row_indices<std::remove_const_t<Index>>(operation, device, indices.data(), count, rows);
  return scatter_sum<Result>(device, values, indices.data(), count, rows.capacity);
}

}  // namespace detail

/// The rows of `table` that `indices` names, in the shape `[indices..., channels]`. Indices are
/// `std::int32_t` or `std::int64_t`. Runs on their device, waits once, and throws `InvalidArgument`
/// for one that is negative or past the last row. In a `Graph` it does not wait: such an index
/// gives zeros, and `Graph::check` throws.
template <FeatureRows Table, class Index, int Rank, class Device>
[[nodiscard]] Tensor<typename Table::value_type, Rank + 1, Device> gather_rows(
    const Table& table, const Tensor<Index, Rank, Device>& indices) {
  if constexpr (detail::require_same_device<typename Table::device_type, Device>) {
    return detail::gather_rows_as<typename Table::value_type>("gather_rows", table, indices);
  }
}

/// The gradient of the table. Waits once, to check the indices.
template <FeatureRows Table, class Index, int Rank, class Device>
[[nodiscard]] detail::OutputRows<Table> gather_rows_backward(
    const Table& table, const Tensor<Index, Rank, Device>& indices,
    const std::type_identity_t<Tensor<const typename Table::value_type, Rank + 1, Device>>&
        gradient) {
  if constexpr (detail::require_same_device<typename Table::device_type, Device>) {
    return detail::gather_rows_backward_as<typename Table::value_type>("gather_rows", table,
                                                                       indices, gradient);
  }
}

template <class X, class Sum, class Indices>
[[nodiscard]] auto gather_rows(const Tracked<X, Sum>& table, const Indices& indices) {
  return detail::derive_from(table, spvox::gather_rows(table.value(), indices),
                             [rows = table.value(), indices](const auto& gradient) {
                               return gather_rows_backward(rows, indices, gradient);
                             });
}

}  // namespace spvox
