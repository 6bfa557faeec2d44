// An open-addressing set of keys in device memory.
#pragma once

#include <cstdint>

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

  /// True for exactly one of the threads that insert a key.
  [[nodiscard]] __device__ bool insert(Key key) const {
    for (std::uint32_t slot = home(key);; slot = slot + 1 == size ? 0 : slot + 1) {
      const Key held = claim(slots + slot, key);
      if (held == empty) return true;
      if (held == key) return false;
    }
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
