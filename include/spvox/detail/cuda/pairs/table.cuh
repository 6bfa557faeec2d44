// How CUDA keeps indice pairs: a table of outputs by taps.
#pragma once

#include <cstdint>
#include <memory>

#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cuda/launch.cuh"
#include "spvox/detail/cuda/pairs/planes.cuh"
#include "spvox/detail/cuda/runtime/memory.hpp"

namespace spvox::detail {

/// Taps are handled a word at a time: one bit of a mask, and one lane of a warp, for each.
inline constexpr int taps_per_word = 32;

struct alignas(8) RowPair {
  std::int32_t output;
  std::int32_t input;
};

/// The pairs of each tap, in the order of their outputs. The weight gradient reads these.
struct PairLists {
  Buffer<RowPair> pairs;        // [taps, capacity]
  Buffer<std::int64_t> starts;  // [taps + 1]: how many the earlier taps have
};

template <>
struct PairTable<Cuda> {
  struct OnlyKey {
    friend bool operator==(OnlyKey, OnlyKey) = default;
  };

  /// What only some layers need, and the first of them builds.
  template <class Value>
  class OnDemand {
   public:
    /// Built on the stream `own` of its table, and ready on `gpu`.
    template <class Build>
    [[nodiscard]] Value get(const Cuda& gpu, const Cuda& own, const Build& build) const {
      const Value value = cache_->find_or_build({}, own, build);
      order_after(gpu, own);
      return value;
    }

   private:
    using Cache = CaptureCache<OnlyKey, Value>;
    std::shared_ptr<Cache> cache_ = std::make_shared<Cache>();
  };

  Cuda device;
  RowCount rows;  // of the output
  int taps;
  int words;
  Buffer<std::int32_t> neighbors;  // [rows, taps]: an input row, or -1
  Buffer<std::uint32_t> masks;     // [rows, words]: the taps that have one
  Buffer<std::int32_t> schedule;   // [rows]: the order in which tiles take them
  Planes planes;
  OnDemand<PairLists> lists;
  OnDemand<Buffer<std::int32_t>> fine_schedule;
  /// Builds that, if it can be finer. Through this pointer, a convolution's file needs no CUB.
  Buffer<std::int32_t> (*sort_finely)(const PairTable&) = nullptr;

  /// Leaves the buffers uninitialised.
  PairTable(const Cuda& gpu, RowCount outputs, int tap_count, const Planes& kernel_planes)
      : device(gpu),
        rows(std::move(outputs)),
        taps(tap_count),
        words(ceil_div(taps, taps_per_word)),
        neighbors(allocate<std::int32_t>(gpu, std::int64_t{rows.capacity} * taps)),
        masks(allocate<std::uint32_t>(gpu, std::int64_t{rows.capacity} * words)),
        schedule(allocate<std::int32_t>(gpu, rows.capacity)),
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
    return neighbors ? neighbors[row * taps + tap] : static_cast<int>(row);
  }

  [[nodiscard]] __device__ std::uint32_t mask(std::int64_t row, int word) const {
    return masks ? masks[row * words + word] : 1;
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

inline Buffer<const std::int32_t> shared_neighbors(const Cuda& /*gpu*/,
                                                   const PairTable<Cuda>& table, Rows /*rows*/) {
  return table.neighbors;
}

}  // namespace spvox::detail
