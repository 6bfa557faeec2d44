// The order of the outputs for layers with much work: by their planes, and then by all their taps.
//
// On a dense surface most rows touch every plane, so planes alone leave tiles with 1.7 times the
// useful products, and this order with 1.1 times. It takes a sort of the whole table.
#pragma once

#include <bit>
#include <cstdint>

#include "spvox/detail/cuda/algorithms.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"

namespace spvox::detail {

/// For masks of one word.
struct FineKeys {
  PairView pairs;
  Planes planes;
  Rows rows;
  int group_bits;
  std::uint64_t* keys;
  std::int32_t* schedule;

  __device__ void operator()(std::int64_t row) const {
    schedule[row] = static_cast<std::int32_t>(row);
    keys[row] = row < rows.count() ? key_of(row) : ~std::uint64_t{0};
  }

  [[nodiscard]] __device__ std::uint64_t key_of(std::int64_t row) const {
    std::uint32_t taps = pairs.mask(row, 0);
    std::uint32_t touched[1] = {};
    planes.rank({taps}, touched);
    SPVOX_UNROLL
    for (int step = 1; step < taps_per_word; step *= 2) taps ^= taps >> step;  // its rank too
    return (static_cast<std::uint64_t>(row >> group_bits) << planes.count | touched[0])
               << pairs.taps |
           taps;
  }
};

/// The sort is stable, so absent rows stay last.
template <class Keys = FineKeys>
Buffer<std::int32_t> sort_finely(const PairTable<Cuda>& table) {
  const Cuda& gpu = table.device;
  const int capacity = table.rows.capacity;
  const int group_bits = gpu_state(gpu).thresholds.fine_order_bits;
  auto keys = allocate<std::uint64_t>(gpu, capacity);
  auto schedule = allocate<std::int32_t>(gpu, capacity);
  for_each(gpu, capacity,
           Keys{PairView(&table), table.planes, table.rows.view(), group_bits, keys.get(),
                schedule.get()});
  const auto last_group = static_cast<unsigned>(capacity - 1) >> group_bits;
  sort_by_key(gpu, keys, schedule, capacity,
              static_cast<int>(std::bit_width(last_group)) + table.planes.count + table.taps);
  return schedule;
}

}  // namespace spvox::detail
