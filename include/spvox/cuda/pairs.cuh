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
  int words;
  Buffer<std::int32_t> neighbors;  // [output rows, taps]: an input row, or -1
  Buffer<std::uint32_t> masks;     // [output rows, words]: the taps that have one
  Buffer<std::int32_t> schedule;   // [output rows]: the order in which tiles take them
  Planes planes;

  /// Leaves the buffers uninitialised.
  PairTable(const Cuda& gpu, std::int64_t rows, int tap_count, const Planes& kernel_planes)
      : taps(tap_count),
        words(ceil_div(taps, taps_per_word)),
        neighbors(allocate<std::int32_t>(gpu, rows * taps)),
        masks(allocate<std::uint32_t>(gpu, rows * words)),
        schedule(allocate<std::int32_t>(gpu, rows)),
        planes(kernel_planes) {}
};

/// A table as kernels read it. Without one, each row reads itself through one tap.
struct PairView {
  int taps = 1;
  int words = 1;
  const std::int32_t* neighbors = nullptr;
  const std::uint32_t* masks = nullptr;
  const std::int32_t* schedule = nullptr;

  explicit PairView(const PairTable<Cuda>* table) {
    if (!table) return;
    taps = table->taps;
    words = table->words;
    neighbors = table->neighbors.get();
    masks = table->masks.get();
    schedule = table->schedule.get();
  }

  [[nodiscard]] __device__ int neighbor(std::int64_t row, int tap) const {
    return neighbors ? __ldg(neighbors + row * taps + tap) : static_cast<int>(row);
  }

  [[nodiscard]] __device__ std::uint32_t mask(std::int64_t row, int word) const {
    return masks ? __ldg(masks + row * words + word) : 1;
  }

  [[nodiscard]] __device__ int scheduled(int slot) const {
    return schedule ? schedule[slot] : slot;
  }
};

template <int Dim>
PairTable<Cuda> build_pairs(const Sites<Dim, Cuda>& input, const Sites<Dim, Cuda>& output,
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

/// Calls `body(output row, tap, input row)` for each pair.
template <class Body>
struct PairPerThread {
  PairView pairs;
  Rows rows;
  Body body;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / pairs.taps;
    if (row >= rows.count()) return;
    const auto tap = static_cast<int>(i - row * pairs.taps);
    if (const int input = pairs.neighbor(row, tap); input >= 0) body(row, tap, input);
  }
};

template <class Body>
void for_each_pair(const Cuda& gpu, const PairView& pairs, Rows rows, const Body& body) {
  for_each(gpu, std::int64_t{rows.capacity} * pairs.taps, PairPerThread<Body>{pairs, rows, body});
}

template <class Index>
struct CopyPair {
  int taps;
  Index* neighbors;

  __device__ void operator()(std::int64_t output, int tap, int input) const {
    neighbors[output * taps + tap] = input;
  }
};

/// Writes the input of each output and tap to `target[rows.capacity][taps]`, which holds -1.
template <class Index>
void write_neighbors(const Cuda& gpu, const PairTable<Cuda>* table, Rows rows, Index* target) {
  const PairView pairs(table);
  for_each_pair(gpu, pairs, rows, CopyPair<Index>{pairs.taps, target});
}

}  // namespace spvox::detail
