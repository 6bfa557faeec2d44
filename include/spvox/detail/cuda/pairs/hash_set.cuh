// An open-addressing set of keys in device memory.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

/// A view of `size` slots, which start out `empty`. No grid has a cell with that key.
template <class Key>
struct HashSet {
  static constexpr Key empty = ~Key{0};

  Key* slots;
  std::uint32_t size;

  /// Keeps the set at most two thirds full, so that probes stay short.
  static std::uint32_t size_for(int keys) {
    return static_cast<std::uint32_t>(keys) + static_cast<std::uint32_t>(keys) / 2 + 1;
  }

  /// Inserts `keys[i]` for each set bit `i` of `pending`, and returns the bits of those that were
  /// new. Of the threads that insert a key, exactly one is told so. The probes go in rounds, so
  /// that their trips to memory overlap.
  template <int N>
  [[nodiscard]] __device__ unsigned insert(const Key (&keys)[N], unsigned pending) const {
    std::uint32_t places[N];
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) places[i] = home(keys[i]);
    unsigned added = 0;
    while (pending != 0) {
      Key held[N];
      SPVOX_UNROLL
      for (int i = 0; i < N; ++i)
        held[i] = pending >> i & 1 ? claim(slots + places[i], keys[i]) : keys[i];
      pending = 0;
      SPVOX_UNROLL
      for (int i = 0; i < N; ++i) {
        if (held[i] != keys[i] && held[i] == empty) added |= 1U << i;
        if (held[i] != keys[i] && held[i] != empty) pending |= 1U << i;
        places[i] = places[i] + 1 == size ? 0 : places[i] + 1;
      }
    }
    return added;
  }

 private:
  /// Keys form lattices, which one multiplication can map onto a few long runs; two with a shift
  /// between them do not. The last multiplication scales to any size without a division.
  [[nodiscard]] __device__ std::uint32_t home(Key key) const {
    constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
    const std::uint64_t spread = key * golden;
    return __umulhi(static_cast<std::uint32_t>((spread ^ (spread >> 32)) * golden >> 32), size);
  }

  __device__ static Key claim(Key* slot, Key key) {
    if constexpr (sizeof(Key) == sizeof(unsigned)) {
      return atomicCAS(slot, empty, key);
    } else {
      return atomicCAS(reinterpret_cast<unsigned long long*>(slot), empty, key);
    }
  }
};

}  // namespace spvox::detail
