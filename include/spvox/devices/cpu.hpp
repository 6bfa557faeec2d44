// The CPU policy.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "spvox/core/allocator.hpp"
#include "spvox/core/device.hpp"
#include "spvox/core/error.hpp"
#include "spvox/detail/cpu/available_threads.hpp"
#include "spvox/detail/cpu/dot_products.hpp"
#include "spvox/detail/cpu/host_pool.hpp"
#include "spvox/detail/cpu/thread_pool.hpp"

namespace spvox {

/// A handle on some threads and a memory pool. Copies share them, and tensors keep them alive.
/// Results have the same bits for any number of threads.
class Cpu : public detail::HostPolicy {
 public:
  /// One thread for each hardware thread, within Linux's affinity mask and CPU quota.
  Cpu() : Cpu(detail::available_threads()) {}

  /// `threads` counts the calling thread. An `allocator` takes the place of the memory pool.
  explicit Cpu(int threads, std::shared_ptr<Allocator<Cpu>> allocator = nullptr)
      : Cpu(threads, supported_instruction_sets().back(), std::move(allocator)) {}

  /// Uses `set` instead of the fastest instruction set.
  Cpu(int threads, InstructionSet set, std::shared_ptr<Allocator<Cpu>> allocator = nullptr)
      : state_(std::make_shared<State>(threads, set)) {
    state_->allocator = std::move(allocator);
    detail::require_at_least("Cpu", "threads", threads, 1);
    const auto supported = supported_instruction_sets();
    if (std::ranges::count(supported, set) == 0) {
      detail::fail("Cpu", "this processor cannot run ", name(set), "; use ",
                   name(supported.back()));
    }
  }

  // Moves copy, so that no handle is ever empty.
  SPVOX_SHARED Cpu(const Cpu&) = default;
  SPVOX_SHARED Cpu& operator=(const Cpu&) = default;
  SPVOX_SHARED ~Cpu() = default;

  [[nodiscard]] int threads() const { return state_->threads.threads(); }
  [[nodiscard]] InstructionSet instruction_set() const { return state_->set; }

  /// Does nothing, since CPU work is done when its call returns. It serves code for both devices.
  void synchronize() const {}

  /// Gives the pool's idle memory back to the system.
  void release_cached_memory() const { state_->memory.release(); }

  /// Whether both are copies of one handle.
  friend bool operator==(const Cpu& a, const Cpu& b) { return a.state_ == b.state_; }

 private:
  friend detail::Access;

  struct State {
    State(int count, InstructionSet chosen)
        : set(chosen), dots(detail::dot_products(chosen)), threads(count) {}

    InstructionSet set;
    detail::DotProducts dots;
    std::shared_ptr<Allocator<Cpu>> allocator;
    detail::HostPool memory;
    detail::ThreadPool threads;
  };

  std::shared_ptr<State> state_;
};

}  // namespace spvox
