// Several small jobs of one kind in one launch, which fills a GPU where each alone would not.
#pragma once

#include <cstddef>
#include <vector>

#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

/// A kernel's argument. The jobs take its blocks one after another.
template <class Job>
struct Jobs {
  static constexpr int most = 8;

  Job jobs[most];
  unsigned starts[most + 1];

  struct Part {
    const Job& job;
    int block;  // within the job
  };

  [[nodiscard]] __device__ Part of_this_block() const {
    int index = 0;
    SPVOX_UNROLL
    for (int i = 1; i < most; ++i) index += blockIdx.x >= starts[i];
    return {jobs[index], static_cast<int>(blockIdx.x - starts[index])};
  }
};

/// Gives each job its `blocks()`.
template <class Job>
void launch_jobs(const Cuda& gpu, void (*kernel)(Jobs<Job>), int threads,
                 const std::vector<Job>& jobs) {
  constexpr std::size_t most = Jobs<Job>::most;
  for (std::size_t first = 0; first < jobs.size(); first += most) {
    Jobs<Job> some{};
    for (std::size_t i = 0; i < most; ++i) {
      some.starts[i + 1] = some.starts[i];
      if (first + i >= jobs.size()) continue;
      some.jobs[i] = jobs[first + i];
      some.starts[i + 1] += some.jobs[i].blocks();
    }
    launch(gpu, kernel, LaunchShape{.blocks = some.starts[most], .threads = threads}, some);
  }
}

}  // namespace spvox::detail
