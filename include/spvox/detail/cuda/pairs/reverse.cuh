// Exchanges the inputs and the outputs of indice pairs on CUDA.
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
  for_each(gpu, capacity * table.words, CollectMasks{PairView(&reversed), reversed.masks.get()});
  schedule_rows(gpu, {&reversed, 1});
  return reversed;
}

}  // namespace spvox::detail
