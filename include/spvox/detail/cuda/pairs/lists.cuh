// Compacts the pairs of each tap into a list, once for all the gradients that use a table.
//
// A warp takes one tap in one stretch of outputs. A first launch counts its pairs, and a second
// writes them after those of the earlier stretches. A third adds up the taps.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/pairs/table.cuh"

namespace spvox::detail {

/// The whole warp must call this.
template <class Sum>
__device__ Sum warp_sum(const std::int32_t* values, int count) {
  Sum sum = 0;
  for (int i = lane_id(); i < count; i += warp_size) sum += values[i];
  SPVOX_UNROLL
  for (int step = warp_size / 2; step > 0; step /= 2) sum += __shfl_xor_sync(all_lanes, sum, step);
  return sum;
}

struct ListPairs {
  static constexpr int least_rows = 512;      // of a stretch
  static constexpr int most_stretches = 256;  // each warp adds up those before its own

  PairView table;
  Rows rows;
  int stretches;
  int stretch_rows;
  std::int32_t* found;   // [taps, stretches]
  RowPair* pairs;        // [taps, capacity]; null while counting
  std::int32_t* counts;  // [taps]

  __device__ void operator()(std::int64_t thread) const {
    const auto warp = static_cast<int>(thread / warp_size);
    const int stretch = warp / table.taps;
    const int tap = warp % table.taps;
    std::int32_t* const of_tap = found + tap * stretches;
    int count = pairs ? warp_sum<int>(of_tap, stretch) : 0;

    const int start = stretch * stretch_rows;
    const int end = lesser(start + stretch_rows, rows.count());
#pragma unroll 4
    for (int first = start; first < end; first += warp_size) {
      const int row = first + lane_id();
      const bool paired =
          row < end && (table.mask(row, tap / taps_per_word) >> tap % taps_per_word & 1) != 0;
      const unsigned lanes = __ballot_sync(all_lanes, paired);
      if (pairs && paired) {
        const int place = count + __popc(lanes & ((1U << lane_id()) - 1));
        pairs[std::int64_t{tap} * rows.capacity + place] = {row, table.neighbor(row, tap)};
      }
      count += __popc(lanes);
    }
    if (lane_id() != 0) return;
    if (!pairs) of_tap[stretch] = count;
    if (pairs && stretch == stretches - 1) counts[tap] = count;
  }
};

/// A warp takes one start.
struct StartLists {
  const std::int32_t* counts;
  std::int64_t* starts;

  __device__ void operator()(std::int64_t thread) const {
    const auto tap = static_cast<int>(thread / warp_size);
    const auto start = warp_sum<std::int64_t>(counts, tap);
    if (lane_id() == 0) starts[tap] = start;
  }
};

/// Those of a table that has rows.
template <class Body = ListPairs, class Starts = StartLists>
PairLists pair_lists(const Cuda& gpu, const PairTable<Cuda>& table) {
  const Cuda& own = table.device;
  return table.lists.get(gpu, own, [&] {
    const Rows rows = table.rows.view();
    const int stretch_rows = greater(
        Body::least_rows, round_up(ceil_div(rows.capacity, Body::most_stretches), warp_size));
    const int stretches = ceil_div(rows.capacity, stretch_rows);
    const std::int64_t warps = std::int64_t{table.taps} * stretches;
    const auto found = allocate<std::int32_t>(own, warps);
    const auto counts = allocate<std::int32_t>(own, table.taps);
    PairLists built{allocate<RowPair>(own, std::int64_t{table.taps} * rows.capacity),
                    allocate<std::int64_t>(own, table.taps + 1)};
    for (RowPair* pairs : {static_cast<RowPair*>(nullptr), built.pairs.get()}) {
      for_each(
          own, warps * warp_size,
          Body{PairView(&table), rows, stretches, stretch_rows, found.get(), pairs, counts.get()});
    }
    for_each(own, std::int64_t{table.taps + 1} * warp_size,
             Starts{counts.get(), built.starts.get()});
    return built;
  });
}

}  // namespace spvox::detail
