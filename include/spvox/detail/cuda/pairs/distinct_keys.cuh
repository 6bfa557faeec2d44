// The active outputs of a convolution or a union on CUDA. A hash set drops the repeated candidates,
// so the radix sort sees each output once.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <optional>
#include <string_view>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cuda/algorithms.cuh"
#include "spvox/detail/cuda/launch.cuh"
#include "spvox/detail/cuda/pairs/hash_set.cuh"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// A set, and its members in the order of their arrival.
template <class Key>
struct KeyCollector {
  HashSet<Key> set;
  Key* members;
  std::int32_t* count;
};

template <class Key>
struct ResetCollector {
  KeyCollector<Key> collector;
  int padded_members;

  __device__ void operator()(std::int64_t i) const {
    collector.set.slots[i] = HashSet<Key>::empty;
    if (i < padded_members) collector.members[i] = HashSet<Key>::empty;
    if (i == 0) *collector.count = 0;
  }
};

inline constexpr int collect_threads = 128;

/// A thread inserts the candidates of one row, eight at a time. A block appends its new keys with
/// one atomic.
template <class Key, class Candidates>
static __global__ void __launch_bounds__(collect_threads)
    collect_keys_kernel(Candidates candidates, Rows rows, int fanout, KeyCollector<Key> collector) {
  begin_short_kernel();
  using Scan = cub::BlockScan<int, collect_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scratch;
  __shared__ int block_start;

  const int row = static_cast<int>(blockIdx.x) * collect_threads + thread_id();
  auto outputs = row < rows.count() ? candidates.outputs(row) : typename Candidates::Outputs{};
  constexpr int batch = 8;
  for (int first = 0; first < fanout; first += batch) {
    Key keys[batch];
    SPVOX_UNROLL
    for (Key& key : keys) key = candidates.next(outputs);
    const int count = lesser(greater(outputs.size - first, 0), batch);
    const unsigned added = collector.set.insert(keys, (1U << count) - 1);

    int place = 0;
    int total = 0;
    Scan(scratch).ExclusiveSum(__popc(added), place, total);
    if (thread_id() == 0 && total > 0) block_start = atomicAdd(collector.count, total);
    __syncthreads();
    SPVOX_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (added >> i & 1) collector.members[block_start + place++] = keys[i];
    }
    __syncthreads();
  }
}

template <class Key, class Candidates>
SortedKeys<Key> distinct_keys(std::string_view operation, const Cuda& gpu,
                              const Candidates& candidates, Rows rows, const Grid& grid,
                              std::optional<int> capacity) {
  const int fanout = candidates.fanout();
  const int most =
      checked_rows(operation, std::int64_t{rows.capacity} * fanout, "candidate outputs");
  // With a capacity the host never learns the count, so it sorts as many keys as there could be,
  // padded with keys that go last. That also makes the survivors of an overflow the smallest keys.
  const int bound =
      greater(static_cast<int>(lesser<std::int64_t>(most, grid.cells())), capacity.value_or(0));

  const std::uint32_t size = HashSet<Key>::size_for(bound);
  const auto slots = allocate<Key>(gpu, size);
  const auto count = allocate<std::int32_t>(gpu, 1);
  auto keys = allocate<Key>(gpu, bound);
  const KeyCollector<Key> collector{{slots.get(), size}, keys.get(), count.get()};
  for_each(gpu, size, ResetCollector<Key>{collector, capacity ? bound : 0});
  launch(
      gpu, collect_keys_kernel<Key, Candidates>,
      LaunchShape{.blocks = ceil_div(rows.capacity, collect_threads), .threads = collect_threads},
      candidates, rows, fanout, collector);

  const RowCount found = RowCount::settle(operation, gpu, count, capacity);
  sort_keys(gpu, keys, capacity ? bound : found.capacity, grid.key_bits());
  return {keys, found};
}

}  // namespace spvox::detail
