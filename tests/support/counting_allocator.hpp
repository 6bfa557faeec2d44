// An allocator that counts, and fails on request. Its blocks have exactly the size asked for, so a
// sanitizer sees their bounds.
#pragma once

#include <atomic>
#include <cstdlib>
#include <spvox/spvox.hpp>

namespace test {

inline void* obtain(const spvox::Cpu& /*cpu*/, std::size_t bytes) {
  return ::operator new(bytes, std::align_val_t{16}, std::nothrow);
}

inline void release(const spvox::Cpu& /*cpu*/, void* memory) {
  ::operator delete(memory, std::align_val_t{16});
}

template <class Gpu>
void* obtain(const Gpu& gpu, std::size_t bytes) {
  void* memory = nullptr;
  return cudaMallocAsync(&memory, bytes, gpu.stream()) == 0 ? memory : nullptr;
}

template <class Gpu>
void release(const Gpu& gpu, void* memory) {
  cudaFreeAsync(memory, gpu.stream());
}

template <class On>
struct CountingAllocator : spvox::Allocator<On> {
  std::atomic<std::size_t> used = 0;
  /// By all calls together, freed or not.
  std::atomic<std::size_t> taken = 0;
  /// The call that brings this to 0 fails.
  std::atomic<std::int64_t> calls_to_failure = -1;

  void* allocate(const On& on, std::size_t bytes) override {
    if (--calls_to_failure == 0) throw std::bad_alloc();
    void* memory = obtain(on, bytes);
    if (memory) used += bytes;
    taken += bytes;
    return memory;
  }

  void deallocate(const On& on, void* memory, std::size_t bytes) noexcept override {
    used -= bytes;
    release(on, memory);
  }
};

}  // namespace test
