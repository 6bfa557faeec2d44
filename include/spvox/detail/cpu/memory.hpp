// The CPU's memory primitives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "spvox/detail/cells/pending_checks.hpp"
#include "spvox/devices/cpu.hpp"

namespace spvox::detail {

inline Buffer<void> allocate_bytes(const Cpu& cpu, std::size_t bytes) {
  if (Allocator<Cpu>* allocator = Access::state(cpu)->allocator.get()) {
    return {allocate_with("Cpu", *allocator, cpu, bytes),
            [=](void* memory) { allocator->deallocate(cpu, memory, bytes); }};
  }
  struct Lease {
    Cpu owner;
    HostPool::Block block;

    Lease(const Cpu& cpu, std::size_t bytes)
        : owner(cpu), block(Access::state(cpu)->memory.take(bytes)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { Access::state(owner)->memory.give_back(std::move(block)); }
  };
  const auto lease = std::make_shared<Lease>(cpu, bytes);
  return {lease, lease->block.mapped()};
}

inline void fill_bytes(const Cpu&, void* target, int value, std::size_t bytes) {
  std::memset(target, value, bytes);
}

inline void upload(const Cpu&, void* target, const void* host, std::size_t bytes) {
  std::memcpy(target, host, bytes);
}

inline void download(const Cpu&, void* host, const void* source, std::size_t bytes) {
  std::memcpy(host, source, bytes);
}

inline void copy_bytes(const Cpu&, void* target, const Cpu&, const void* source,
                       std::size_t bytes) {
  std::memcpy(target, source, bytes);
}

// Every `Cpu` reaches all host memory and finishes its work before it returns, so there is nothing
// to check or to order.
inline void check_pointer(std::string_view, const Cpu&, const void*) {}
inline void check_reachable(std::string_view, std::string_view, const Cpu&, std::string_view,
                            const Cpu&) {}
inline void order_after(const Cpu&, const Cpu&) {}
inline void try_order_after(const Cpu&, const Cpu&) noexcept {}
inline std::uint64_t current_capture(const Cpu&) { return 0; }
inline GraphNotes* graph_notes(const Cpu&) { return nullptr; }

}  // namespace spvox::detail
