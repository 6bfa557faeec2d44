// Indice pairs on CUDA.
#pragma once

#include <cstdint>

#include "spvox/core/sites.hpp"
#include "spvox/cuda/memory.cuh"
#include "spvox/cuda/neighbors.cuh"
#include "spvox/cuda/schedule.cuh"

namespace spvox::detail {

template <>
struct PairTable<Cuda> {
  int taps;
  Buffer<std::int32_t> neighbors;  // [output rows, taps]: an input row, or -1
  Buffer<std::int32_t> schedule;   // [output rows]: the order in which tiles take them
};

template <int Dim>
PairTable<Cuda> build_pairs(const Sites<Dim, Cuda>& input, const Sites<Dim, Cuda>& output,
                            const Window<Dim>& window) {
  const Cuda& gpu = input.device();
  const Rows rows = output.rows.view();
  const int taps = window.taps();
  const int words = ceil_div(taps, taps_per_word);
  PairTable<Cuda> table{taps, allocate<std::int32_t>(gpu, std::int64_t{rows.capacity} * taps),
                        allocate<std::int32_t>(gpu, rows.capacity)};
  const auto masks = allocate<std::uint32_t>(gpu, std::int64_t{rows.capacity} * words);
  input.grid.with_key_type([&]<class Key>(Key) {
    find_neighbors<Key, Dim>(
        gpu, {window, input.grid, input.rows.view(), rows, input.template keys_as<Key>(),
              input.order.get(), output.indices.data(), table.neighbors.get(), masks.get()});
  });
  schedule_rows(gpu, window, {masks.get(), words}, rows, table.schedule.get());
  return table;
}

template <class Index>
struct CopyNeighbors {
  Rows rows;
  int taps;
  const Index* source;
  Index* target;

  __device__ void operator()(std::int64_t i) const {
    if (i < std::int64_t{rows.count()} * taps) target[i] = source[i];
  }
};

/// Writes the input of each output and tap to `target[rows.capacity][taps]`, which holds -1.
template <class Index>
void write_neighbors(const Cuda& gpu, const PairTable<Cuda>& table, Rows rows, Index* target) {
  for_each(gpu, std::int64_t{rows.capacity} * table.taps,
           CopyNeighbors<Index>{rows, table.taps, table.neighbors.get(), target});
}

}  // namespace spvox::detail
