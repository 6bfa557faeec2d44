// Checks a caller's indices through a map of their grid, with no sort.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/index_report.hpp"
#include "spvox/detail/cuda/pairs/first_members.cuh"

namespace spvox::detail {

/// Candidates of which each row has its own cell, or none if that is outside the grid.
struct GivenIndices {
  Grid grid;
  const std::int32_t* indices;

  [[nodiscard]] static int fanout() { return 1; }

  [[nodiscard]] __device__ GivenKeys::Outputs outputs(int row) const {
    const std::int32_t* index = indices + std::int64_t{row} * grid.columns();
    if (grid.column_outside(index) >= 0) return {0, 0};
    return {1, grid.pack<std::uint32_t>(index)};
  }

  __device__ static std::uint32_t next(const GivenKeys::Outputs& outputs) { return outputs.key; }
};

template <>
inline constexpr int marks_together<GivenIndices> = 1;

struct RowClaims {
  /// Two words follow the report.
  static constexpr int usable_rows = IndexReport::size;
  static constexpr int arrivals = IndexReport::size + 1;

  GivenIndices given;
  Rows rows;
  CellMapView map;
  std::uint32_t* first_rows;  // of each cell in key order
  FirstFault::View faults;
  std::int32_t* report;
};

/// Each row claims its cell, and of two that meet there the later is bad. The last block reports.
template <class Claims>
static __global__ void __launch_bounds__(for_each_threads) claim_cells_kernel(const Claims in) {
  begin_short_kernel();
  const int row = static_cast<int>(blockIdx.x) * for_each_threads + thread_id();
  if (row < in.rows.count()) {
    const auto [inside, key] = in.given.outputs(row);
    const auto own = static_cast<std::uint32_t>(row);
    const std::uint32_t other = inside ? atomicMin(in.first_rows + in.map.rank(key), own) : own;
    if (other != no_member) in.faults.note(greater(own, other));
  }
  auto* arrivals = reinterpret_cast<unsigned*>(in.report + Claims::arrivals);
  if (!arrives_last(arrivals, gridDim.x) || thread_id() != 0) return;

  const Grid& grid = in.given.grid;
  const std::uint32_t bad = *in.faults.position;
  if (const std::int32_t* cell =
          IndexReport::write(in.report, grid, in.given.indices, in.rows, bad)) {
    const int rank = in.map.rank(grid.pack<std::uint32_t>(cell));
    in.report[IndexReport::twin] = static_cast<std::int32_t>(in.first_rows[rank]);
  }
  if (bad == FirstFault::none) in.report[Claims::usable_rows] = in.report[IndexReport::good_rows];
}

template <std::same_as<Cuda> Gpu>
UncheckedCells<Gpu> map_indices(std::string_view operation,
                                const Tensor<const std::int32_t, 2, Gpu>& indices, const Grid& grid,
                                Rows given) {
  const Gpu& gpu = indices.device();
  const int rows = given.capacity;
  const GivenIndices candidates{grid, indices.data()};
  CellSet<Gpu> cells = map_cells(operation, gpu, candidates, given, grid, rows);

  const auto order = allocate<std::int32_t>(gpu, std::int64_t{rows} + 1);  // and the first bad row
  fill_bytes(gpu, order.get(), 0xff, (std::size_t{1} + rows) * sizeof(std::int32_t));
  auto* const words = reinterpret_cast<std::uint32_t*>(order.get());
  const auto report = allocate_zeros<std::int32_t>(gpu, RowClaims::arrivals + 1);
  launch(gpu, claim_cells_kernel<RowClaims>,
         LaunchShape{.blocks = ceil_div(rows, for_each_threads), .threads = for_each_threads},
         RowClaims{candidates, given, cells.map->view, words, {words + rows}, report.get()});
  cells.rows = {rows, {report, report.get() + RowClaims::usable_rows}};
  cells.indices = indices;
  cells.order = order;
  return {std::move(cells), report};
}

}  // namespace spvox::detail
