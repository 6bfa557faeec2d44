// Finds indice pairs on CUDA: the neighbours of each output, and then the order of work.
#pragma once

#include <concepts>
#include <utility>
#include <vector>

#include "spvox/detail/cuda/pairs/look_up.cuh"
#include "spvox/detail/cuda/pairs/schedule.cuh"
#include "spvox/detail/cuda/pairs/search.cuh"

namespace spvox::detail {

template <int Dim>
void find_neighbors(const Cuda& gpu, const std::vector<TableRequest<Cuda>>& requests,
                    std::vector<PairTable<Cuda>>& tables) {
  std::vector<NeighborLookUp<Dim>> look_ups;
  for (const TableRequest<Cuda>& request : requests) {
    const CellSet<Cuda>& input = *request.input;
    const Window& window = request.window;
    const FixedIndices<Dim> outputs{request.output->indices.data(), window.dimensions()};
    const PairTable<Cuda>& table =
        tables.emplace_back(gpu, request.output->rows, window.taps(), Planes(window));
    if (input.map && gpu.pair_method() == PairMethod::automatic && suits_look_up(window)) {
      look_ups.push_back(NeighborLookUp<Dim>{
          window, input.grid, input.rows.view(), table.rows.view(), table.words,
          static_cast<int>(window.span(window.dimensions() - 1)), input.map->view,
          input.order.get(), outputs, table.neighbors.get(), table.masks.get()});
      continue;
    }
    input.grid.with_key_type([&]<class Key>(Key) {
      search_neighbors<Key, Dim>(
          gpu, {window, input.grid, input.rows.view(), table.rows.view(), input.keys_as<Key>(),
                input.order.get(), outputs, table.neighbors.get(), table.masks.get()});
    });
  }
  launch_jobs(gpu, look_up_neighbors_kernel<Dim>, NeighborLookUp<Dim>::threads, look_ups);
}

template <std::same_as<Cuda> Gpu>
std::vector<PairTable<Gpu>> build_tables(const std::vector<TableRequest<Gpu>>& requests) {
  const Cuda& gpu = requests.front().input->device();
  std::vector<PairTable<Gpu>> tables;
  with_fixed_axes(requests.front().window.dimensions(),
                  [&]<int N>() { find_neighbors<N>(gpu, requests, tables); });
  schedule_rows(gpu, tables);
  return tables;
}

template <std::same_as<Cuda> Gpu>
PairTable<Gpu> build_pairs(const CellSet<Gpu>& input, const CellSet<Gpu>& output,
                           const Window& window) {
  return std::move(build_tables<Gpu>({{&input, &output, window}}).front());
}

}  // namespace spvox::detail
