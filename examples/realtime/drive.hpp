// Feeds frames to a node, times them, and checks each result.
#pragma once

#include <chrono>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "frames.hpp"

namespace realtime {

/// The milliseconds that each of `count` frames takes from its points on the host to its map on the
/// host. `process(frame)` returns that map, which must have the bits of the one in `expected`.
template <class T, class Process>
std::vector<double> drive(const std::vector<Frame>& frames,
                          const std::vector<std::vector<T>>& expected, int count,
                          const Process& process) {
  std::vector<double> latencies;
  latencies.reserve(count);
  for (int number = 0; number < count; ++number) {
    const std::size_t i = number % frames.size();
    const auto start = std::chrono::steady_clock::now();
    const T* map = process(frames[i]);
    const auto end = std::chrono::steady_clock::now();
    latencies.push_back(std::chrono::duration<double, std::milli>(end - start).count());
    if (std::memcmp(static_cast<const void*>(map), expected[i].data(),
                    expected[i].size() * sizeof(T)) != 0) {
      throw std::runtime_error("frame " + std::to_string(number) + " differs from the direct call");
    }
  }
  return latencies;
}

/// In cuda.cu, the one file that needs CUDA.
std::vector<double> drive_gpu(const std::vector<Frame>& frames, int count, int ordinal);

}  // namespace realtime
