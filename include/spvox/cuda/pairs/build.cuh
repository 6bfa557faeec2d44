// Finds indice pairs on CUDA: the neighbours of each output, and then the order of work.
#pragma once

#include "spvox/cuda/pairs/neighbors.cuh"
#include "spvox/cuda/pairs/schedule.cuh"

namespace spvox::detail {

template <int Dim>
PairTable<Cuda> build_pairs(const CellSet<Dim, Cuda>& input, const CellSet<Dim, Cuda>& output,
                            const Window<Dim>& window) {
  const Cuda& gpu = input.device();
  const Rows rows = output.rows.view();
  PairTable<Cuda> table(gpu, rows.capacity, window.taps(), Planes(window));
  input.grid.with_key_type([&]<class Key>(Key) {
    find_neighbors<Key, Dim>(
        gpu, {window, input.grid, input.rows.view(), rows, input.template keys_as<Key>(),
              input.order.get(), output.indices.data(), table.neighbors.get(), table.masks.get()});
  });
  schedule_rows(gpu, table.planes, {table.masks.get(), table.words}, rows, table.schedule.get());
  return table;
}

}  // namespace spvox::detail
