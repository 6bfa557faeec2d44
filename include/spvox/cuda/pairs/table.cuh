// How CUDA keeps indice pairs: a table of outputs by taps.
#pragma once

#include <cstdint>

#include "spvox/cuda/launch.cuh"
#include "spvox/cuda/runtime/memory.hpp"
#include "spvox/sparse/cell_set.hpp"

namespace spvox::detail {

/// Taps are handled a word at a time: one bit of a mask, and one lane of a warp, for each.
inline constexpr int taps_per_word = 32;

/// Condenses a mask of up to 64 taps to the planes of the kernel that it touches, a plane being the
/// taps with one position on one axis. Scans are surfaces, so whole planes go missing together: the
/// 9 planes of a 3x3x3 kernel group rows better than its 27 taps do, in a third of the passes.
struct Planes {
  static constexpr int limit = 16;
  static constexpr int max_taps = 64;

  int count = 0;
  std::uint64_t taps[limit] = {};

  template <int Dim>
  explicit Planes(const Window<Dim>& window) {
    if (window.taps() > max_taps) return;
    for (int axis = Dim - 1, step = 1; axis >= 0; step *= window.kernel[axis--]) {
      const int extent = window.kernel[axis];
      for (int position = 0; extent > 1 && position < extent && count < limit;
           ++position, ++count) {
        for (int tap = 0; tap < window.taps(); ++tap) {
          if (tap / step % extent == position) taps[count] |= std::uint64_t{1} << tap;
        }
      }
    }
  }

  /// Ranks in Gray-code order, where consecutive sets differ by one plane.
  template <int N>
  __device__ void rank(const std::uint64_t (&masks)[N], std::uint32_t (&ranks)[N]) const {
#pragma unroll 1
    for (int plane = 0; plane < count; ++plane) {
      SPVOX_UNROLL
      for (int i = 0; i < N; ++i) ranks[i] ^= masks[i] & taps[plane] ? (2U << plane) - 1 : 0;
    }
  }
};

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

template <class Index>
void write_neighbors(const Cuda& gpu, const PairTable<Cuda>* table, Rows rows, Index* target) {
  const PairView pairs(table);
  for_each_pair(gpu, pairs, rows, CopyPair<Index>{pairs.taps, target});
}

}  // namespace spvox::detail
