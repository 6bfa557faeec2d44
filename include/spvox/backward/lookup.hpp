// The gradients of the look-ups. Rows that were read several times get a sum, made repeatable by
// sorting the readers.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "spvox/backward/gradient.hpp"
#include "spvox/nn/embedding.hpp"
#include "spvox/ops/find_rows.hpp"
#include "spvox/ops/gather_rows.hpp"
#include "spvox/ops/merge_duplicates.hpp"
#include "spvox/ops/reduce_segments.hpp"
#include "spvox/ops/voxels.hpp"

namespace spvox {
namespace detail {

template <class Index>
struct KeyReaders {
  const Index* indices;
  int table_rows;
  std::uint32_t* keys;
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const bool inside = indices[i] >= 0 && indices[i] < table_rows;
    keys[i] = static_cast<std::uint32_t>(inside ? indices[i] : table_rows);
    order[i] = static_cast<std::int32_t>(i);
  }
};

/// For each row of a table, the positions in `indices` that name it, in their order.
class Readers {
 public:
  template <class Device, class Index>
  Readers(const Device& device, const Index* indices, int count, int table_rows)
      : order_(allocate<std::int32_t>(device, count)) {
    auto keys = allocate<std::uint32_t>(device, count);
    for_each(device, count, KeyReaders<Index>{indices, table_rows, keys.get(), order_.get()});
    sort_by_key(device, keys, order_, count,
                static_cast<int>(std::bit_width(static_cast<unsigned>(table_rows) | 1U)));
    starts_ = segment_starts<std::uint32_t>(device, keys.get(), {count}, table_rows, 1);
    segments_ = {{count}, table_rows, starts_.get(), order_.get()};
  }

  [[nodiscard]] const Segments& segments() const { return segments_; }

 private:
  Buffer<std::int32_t> order_;
  Buffer<std::int32_t> starts_;
  Segments segments_;
};

/// `[table_rows, channels]` in `Result`: the sum of the rows of `gradient` whose index names each.
template <class Result, class T, class Device, class Index>
Tensor<Result, 2, Device> scatter_sum(const Device& device, Matrix<const T> gradient,
                                      const Index* indices, std::int64_t count,
                                      std::int64_t table_rows) {
  if (table_rows == 0) return {device, {0, gradient.pitch}};
  const Readers readers(device, indices, static_cast<int>(count), static_cast<int>(table_rows));
  return reduce_segments<Result>(device, readers.segments(), gradient.pitch, gradient,
                                 Summing<Accumulator<T>>{});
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

/// A source: the share of each row in its merged row.
template <class Sum>
struct MergeShares {
  Segments readers;
  const std::int32_t* merged_rows;
  Merge merge;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int /*channel*/) const {
    const int merged = merged_rows[row];
    if (merged < 0) return {};
    const int begin = readers.starts[merged];
    if (merge == Merge::first) return repeated<Sum, N>(readers.order[begin] == row);
    return repeated<Sum, N>(
        merge == Merge::sum ? 1 : 1 / static_cast<Sum>(readers.starts[merged + 1] - begin));
  }
};

}  // namespace detail

/// That of the table. Waits once, to check the indices.
template <FeatureRows Table, class Index, int Rank, class Device>
[[nodiscard]] detail::InputGradient<Table> gather_rows_backward(
    const Table& table, const Tensor<Index, Rank, Device>& indices,
    const std::type_identity_t<Tensor<const typename Table::value_type, Rank + 1, Device>>&
        gradient) {
  if constexpr (detail::require_same_device<typename Table::device_type, Device>) {
    return detail::gather_rows_backward_as<typename Table::value_type>("gather_rows", table,
                                                                       indices, gradient);
  }
}

/// That of the weight. Waits once, to check the indices.
template <class T, class Device, class Index, int Rank, class Other>
[[nodiscard]] Tensor<Accumulator<T>, 2, Device> backward(
    const Embedding<T, Device>& layer, const Tensor<Index, Rank, Other>& indices,
    const std::type_identity_t<Tensor<const T, Rank + 1, Device>>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    return detail::gather_rows_backward_as<Accumulator<T>>("Embedding", layer.weight(), indices,
                                                           gradient);
  }
}

/// That of the tensor on `coordinates`.
template <int Dim, class Device, class Index, class Other, class U, class Third>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> features_at_backward(
    const Coordinates<Dim, Device>& coordinates, const Tensor<Index, 2, Other>& cells,
    const Tensor<U, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    detail::Operands<Device> operands("features_at", coordinates.device());
    const auto values =
        detail::read_gradient(operands, gradient, {cells.extent(0), gradient.extent(1)});
    const auto found = detail::find_cells(operands, coordinates, cells);
    return detail::scatter_sum<std::remove_const_t<U>>(coordinates.device(), values, found.data(),
                                                       found.size(), coordinates.capacity());
  }
}

/// That of the tensor on the voxels' coordinates.
template <int Dim, class Device, class U, class Other>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> voxels_to_points_backward(
    const Voxels<Dim, Device>& voxels, const Tensor<U, 2, Other>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    const auto& rows = voxels.point_to_voxel;
    detail::Operands<Device> operands("voxels_to_points", rows.device());
    const auto values =
        detail::read_gradient(operands, gradient, {rows.size(), gradient.extent(1)});
    return detail::scatter_sum<std::remove_const_t<U>>(
        rows.device(), values, rows.data(), rows.size(), voxels.tensor.coordinates().capacity());
  }
}

/// That of the features which had these `indices`. `merged` are the result's coordinates.
template <class Index, class Other, int Dim, class Device, class U, class Third>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> merge_duplicates_backward(
    const Tensor<Index, 2, Other>& indices, const Coordinates<Dim, Device>& merged, Merge merge,
    const Tensor<U, 2, Third>& gradient) {
  if constexpr (detail::require_same_device<Device, Other> &&
                detail::require_same_device<Device, Third>) {
    using T = std::remove_const_t<U>;
    using Sum = Accumulator<T>;
    const Device& device = merged.device();
    const detail::Rows rows = detail::rows_of(merged);
    detail::Operands<Device> operands("merge_duplicates", device);
    const auto values =
        detail::read_gradient(operands, gradient, {rows.capacity, gradient.extent(1)});
    const auto found = detail::find_cells(operands, merged, indices);
    const auto count = static_cast<int>(found.size());
    const detail::Readers readers(device, found.data(), count, rows.capacity);
    return detail::tabulate<T>(
        device, {count}, values.pitch,
        detail::zip<Sum>(detail::Times{}, detail::Gathered<T>{values, rows, found.data()},
                         detail::MergeShares<Sum>{readers.segments(), found.data(), merge}));
  }
}

}  // namespace spvox
