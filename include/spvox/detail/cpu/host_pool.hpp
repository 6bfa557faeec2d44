// The memory behind a `Cpu`.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"

namespace spvox::detail {

inline constexpr std::size_t cache_line = 64;

/// Keeps freed blocks for reuse: the system would unmap large ones, and faulting them in again
/// costs as much as a small layer.
class HostPool {
 public:
  /// The node of the free list travels with its block, so giving one back cannot fail.
  using Block = std::multimap<std::size_t, void*>::node_type;

  HostPool() = default;
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool() { trim(0); }

  Block take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto found = free_.lower_bound(bytes);
    if (found == free_.end() || found->first / 2 > bytes + cache_line) found = grow(bytes);
    idle_ -= found->first;
    used_ += found->first;
    peak_ = greater(peak_, used_);
    return free_.extract(found);
  }

  void give_back(Block block) noexcept {
    const std::scoped_lock lock(mutex_);
    used_ -= block.key();
    idle_ += block.key();
    free_.insert(std::move(block));
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    trim(0);
    peak_ = used_;
#ifdef __GLIBC__
    malloc_trim(0);  // glibc would keep all but the largest blocks
#endif
  }

  /// How many blocks it has taken from the system.
  [[nodiscard]] std::size_t growths() {
    const std::scoped_lock lock(mutex_);
    return growths_;
  }

 private:
  static constexpr std::align_val_t alignment{cache_line};

  std::multimap<std::size_t, void*>::iterator grow(std::size_t bytes) {
    // Bounds what inputs of ever-changing size can leave behind.
    trim(2 * peak_);
    // The slack lets the block serve the next frame, which is seldom of the same size.
    const std::size_t size = round_up(bytes + bytes / 8, cache_line);
    std::multimap<std::size_t, void*> entry{{size, nullptr}};
    void*& memory = entry.begin()->second;
    memory = ::operator new(size, alignment, std::nothrow);
    if (!memory) {
      trim(0);
      memory = ::operator new(size, alignment, std::nothrow);
    }
    if (!memory) {
      fail<OutOfMemory>("Cpu", "cannot allocate ", bytes, " bytes; free tensors or use less input");
    }
    idle_ += size;
    ++growths_;
    return free_.insert(entry.extract(entry.begin()));
  }

  /// Frees the smallest blocks until at most `keep` bytes are idle.
  void trim(std::size_t keep) noexcept {
    while (idle_ > keep) {
      const Block block = free_.extract(free_.begin());
      idle_ -= block.key();
      ::operator delete(block.mapped(), alignment);
    }
  }

  std::mutex mutex_;
  std::multimap<std::size_t, void*> free_;
  std::size_t idle_ = 0;
  std::size_t used_ = 0;
  std::size_t peak_ = 0;
  std::size_t growths_ = 0;
};

}  // namespace spvox::detail
