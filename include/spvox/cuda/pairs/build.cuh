// Finds indice pairs on CUDA: the neighbours of each output, and then the order of work.
#pragma once

#include <utility>
#include <vector>

#include "spvox/cuda/pairs/look_up.cuh"
#include "spvox/cuda/pairs/schedule.cuh"
#include "spvox/cuda/pairs/search.cuh"

namespace spvox::detail {

template <int Dim>
std::vector<PairTable<Cuda>> build_tables(const std::vector<TableRequest<Dim, Cuda>>& requests) {
  const Cuda& gpu = requests.front().input->device();
  std::vector<PairTable<Cuda>> tables;
  std::vector<NeighborLookUp<Dim>> look_ups;
  for (const TableRequest<Dim, Cuda>& request : requests) {
    const CellSet<Dim, Cuda>& input = *request.input;
    const Window<Dim>& window = request.window;
    const std::int32_t* outputs = request.output->indices.data();
    const PairTable<Cuda>& table =
        tables.emplace_back(gpu, request.output->rows, window.taps(), Planes(window));
    if (input.map && gpu.pair_method() == PairMethod::automatic &&
        NeighborLookUp<Dim>::suits(window)) {
      look_ups.push_back(NeighborLookUp<Dim>{
          window, input.grid, input.rows.view(), table.rows.view(), table.taps, table.words,
          static_cast<int>(window.span(Dim - 1)), input.map->view, input.order.get(), outputs,
          table.neighbors.get(), table.masks.get()});
      continue;
    }
    input.grid.with_key_type([&]<class Key>(Key) {
      search_neighbors<Key, Dim>(gpu, {window, input.grid, input.rows.view(), table.rows.view(),
                                       input.template keys_as<Key>(), input.order.get(), outputs,
                                       table.neighbors.get(), table.masks.get()});
    });
  }
  launch_jobs(gpu, look_up_neighbors_kernel<Dim>, NeighborLookUp<Dim>::threads, look_ups);
  schedule_rows(gpu, tables);
  return tables;
}

template <int Dim>
PairTable<Cuda> build_pairs(const CellSet<Dim, Cuda>& input, const CellSet<Dim, Cuda>& output,
                            const Window<Dim>& window) {
  return std::move(build_tables<Dim>({{&input, &output, window}}).front());
}

}  // namespace spvox::detail
