// Lap times on a GPU, from CUDA events.
#pragma once

#include <memory>
#include <vector>

#include "cuda_check.cuh"
#include "library.hpp"
#include "stopwatch.hpp"

namespace example {

/// The GPU must be the current one.
template <>
class Stopwatch<spvox::Cuda> {
 public:
  explicit Stopwatch(const spvox::Cuda& gpu) : gpu_(gpu) {}

  void mark() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    marks_.emplace_back(event, cudaEventDestroy);
    check(cudaEventRecord(event, gpu_.stream()));
  }

  [[nodiscard]] std::vector<double> laps() const {
    gpu_.synchronize();
    std::vector<double> laps;
    for (std::size_t i = 1; i < marks_.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, marks_[i - 1].get(), marks_[i].get()));
      laps.push_back(milliseconds);
    }
    return laps;
  }

 private:
  spvox::Cuda gpu_;
  std::vector<std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>> marks_;
};

}  // namespace example
