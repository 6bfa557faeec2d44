// Host memory that a device can write, and that the host reads with no wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "handles.hpp"

namespace spvox::c {

inline std::shared_ptr<std::uint32_t> host_words(const Cpu& /*cpu*/, std::size_t count) {
  const auto words = std::make_shared<std::vector<std::uint32_t>>(count);
  return {words, words->data()};
}

#ifdef SPVOX_COMPILED_CUDA
inline std::shared_ptr<std::uint32_t> host_words(const Cuda& gpu, std::size_t count) {
  const detail::DeviceGuard guard(gpu.ordinal());
  void* memory = nullptr;
  guard.check(cudaHostAlloc(&memory, count * sizeof(std::uint32_t), cudaHostAllocMapped),
              "allocating pinned memory");
  return {static_cast<std::uint32_t*>(memory),
          detail::Destroyer<void*, cudaFreeHost>{gpu.ordinal()}};
}
#endif

}  // namespace spvox::c
