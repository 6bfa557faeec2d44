// Puts items into cells with no sort, and keeps the first few of each cell in their order.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "spvox/detail/cuda/pairs/cell_map.cuh"

namespace spvox::detail {

/// Candidates of which each row has its own key, or none if that is past the grid.
struct GivenKeys {
  struct Outputs {
    int size;
    std::uint32_t key;
  };

  const std::uint32_t* keys;
  std::uint32_t cells;

  [[nodiscard]] static int fanout() { return 1; }
  [[nodiscard]] __device__ Outputs outputs(int row) const { return {keys[row] < cells, keys[row]}; }
  __device__ static std::uint32_t next(const Outputs& outputs) { return outputs.key; }
};

template <>
inline constexpr int marks_together<GivenKeys> = 1;

/// Each slot keeps the least item that reaches it, and passes the other on. So a cell ends with its
/// least items in order, however the threads meet.
struct TakeSlots {
  GivenKeys given;
  CellMapView map;
  int capacity;
  int most;
  std::uint32_t* members;
  std::int32_t* rows;

  __device__ void operator()(std::int64_t i) const {
    const std::uint32_t key = given.keys[i];
    const int rank = key < given.cells ? map.rank(key) : -1;
    const int row = rank < capacity ? rank : -1;
    rows[i] = row;
    if (row < 0) return;
    std::uint32_t* slots = members + std::int64_t{row} * most;
    auto item = static_cast<std::uint32_t>(i);
    for (int slot = 0; slot < most && item != no_member; ++slot) {
      item = greater(item, atomicMin(slots + slot, item));
    }
  }
};

template <std::same_as<Cuda> Gpu>
CellMembers<Gpu> first_members(std::string_view operation, const Gpu& gpu,
                               const std::uint32_t* keys, int count, const Grid& grid,
                               std::optional<int> capacity, int most, std::int32_t* rows) {
  const GivenKeys given{keys, static_cast<std::uint32_t>(grid.cells())};
  CellSet<Cuda> cells = map_cells(operation, gpu, given, {count}, grid, capacity);
  const std::int64_t slots = std::int64_t{cells.rows.capacity} * most;
  const auto members = allocate<std::uint32_t>(gpu, slots);
  if (members) fill_bytes(gpu, members.get(), 0xff, slots * sizeof(std::uint32_t));
  for_each(gpu, count,
           TakeSlots{given, cells.map->view, cells.rows.capacity, most, members.get(), rows});
  return {std::move(cells), members};
}

}  // namespace spvox::detail
