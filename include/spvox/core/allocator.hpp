// The hook for a caller's own memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <string_view>

#include "spvox/core/error.hpp"

namespace spvox {

/// Takes the place of a handle's memory pool. It is asked for every tensor and temporary, from any
/// thread, so it should be a pool itself.
///
/// On a GPU both calls are in the order of `device.stream()`, as `cudaMallocAsync` and
/// `cudaFreeAsync` are, and that GPU is current. Memory made in a graph capture belongs to the
/// graph, and does not come from here.
template <class Device>
class Allocator {
 public:
  static constexpr std::size_t alignment = 16;

  virtual ~Allocator() = default;

  /// `bytes` is at least 1. If there is no room, return null or throw `std::bad_alloc`.
  virtual void* allocate(const Device& device, std::size_t bytes) = 0;
  virtual void deallocate(const Device& device, void* memory, std::size_t bytes) noexcept = 0;
};

namespace detail {

template <class Device>
void* allocate_with(std::string_view operation, Allocator<Device>& allocator, const Device& device,
                    std::size_t bytes) {
  void* memory = nullptr;
  try {
    memory = allocator.allocate(device, bytes);
  } catch (const std::bad_alloc&) {
    memory = nullptr;
  }
  if (!memory) {
    fail<OutOfMemory>(operation, "the allocator has no room for ", bytes,
                      " bytes; free tensors or use less input");
  }
  if (reinterpret_cast<std::uintptr_t>(memory) % Allocator<Device>::alignment != 0) {
    allocator.deallocate(device, memory, bytes);
    fail(operation, "the allocator gave the address ", memory, "; make it a multiple of ",
         Allocator<Device>::alignment);
  }
  return memory;
}

}  // namespace detail
}  // namespace spvox
