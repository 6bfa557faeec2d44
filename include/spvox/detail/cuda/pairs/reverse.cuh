// Tables on CUDA that need no look-up: the reverse of another, or one that the caller lists.
#pragma once

#include <concepts>
#include <cstdint>

#include "spvox/detail/cuda/pairs/schedule.cuh"

namespace spvox::detail {

/// An input meets a tap in at most one pair, so no two threads write one entry.
struct ReversePair {
  int taps;
  std::int32_t* neighbors;

  __device__ void operator()(std::int64_t output, int tap, std::int64_t input) const {
    neighbors[input * taps + tap] = static_cast<std::int32_t>(output);
  }
};

struct CollectMasks {
  PairView pairs;
  std::uint32_t* masks;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / pairs.words;
    const int first = static_cast<int>(i - row * pairs.words) * taps_per_word;
    std::uint32_t mask = 0;
    for (int bit = 0; bit < lesser(taps_per_word, pairs.taps - first); ++bit) {
      mask |= std::uint32_t{pairs.neighbor(row, first + bit) >= 0} << bit;
    }
    masks[i] = mask;
  }
};

/// For a table that has only its neighbours.
template <std::same_as<Cuda> Gpu>
void complete_table(const Gpu& gpu, PairTable<Gpu>& table) {
  for_each(gpu, std::int64_t{table.rows.capacity} * table.words,
           CollectMasks{PairView(&table), table.masks.get()});
  schedule_rows(gpu, {&table, 1});
}

template <std::same_as<Cuda> Gpu>
PairTable<Gpu> reverse_pairs(const PairTable<Gpu>& table, const CellSet<Gpu>& input,
                             const CellSet<Gpu>& output) {
  const Gpu& gpu = input.device();
  const std::int64_t capacity = input.rows.capacity;
  PairTable<Cuda> reversed(gpu, input.rows, table.taps, table.planes);
  if (capacity == 0) return reversed;
  fill_bytes(gpu, reversed.neighbors.get(), 0xff, capacity * table.taps * sizeof(std::int32_t));
  for_each_pair(gpu, PairView(&table), output.rows.view(),
                ReversePair{table.taps, reversed.neighbors.get()});
  complete_table(gpu, reversed);
  return reversed;
}

template <std::same_as<Cuda> Gpu>
PairTable<Gpu> table_from_list(const CellSet<Gpu>& output, const Window& window,
                               const std::int32_t* neighbors) {
  const Gpu& gpu = output.device();
  const std::int64_t capacity = output.rows.capacity;
  PairTable<Cuda> table(gpu, output.rows, window.taps(), Planes(window));
  if (capacity == 0) return table;
  copy_bytes(gpu, table.neighbors.get(), gpu, neighbors,
             capacity * table.taps * sizeof(std::int32_t));
  complete_table(gpu, table);
  return table;
}

}  // namespace spvox::detail
