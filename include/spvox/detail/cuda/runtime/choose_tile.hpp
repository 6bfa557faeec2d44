// Picks a row of a table of tiles: by its rules, or on request by timing the rows.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

#include "spvox/detail/cuda/runtime/allocation.hpp"

namespace spvox::detail {

/// A layer takes the first row that it has the channels for, and for which it makes enough blocks
/// for each multiprocessor. A wide tile must pad no more than one of 64 channels, or of 32.
struct TileRule {
  TileSizes sizes;
  int shared_bytes;
  int min_channels;
  int min_blocks_in_tenths;

  [[nodiscard]] bool fits(const GpuState& gpu) const {
    return shared_bytes <= gpu.max_shared_bytes;
  }

  [[nodiscard]] bool suits(const GpuState& gpu, const TileProblem& problem) const {
    const int outputs = problem.filter.group_outputs;
    return outputs >= min_channels &&
           round_up(outputs, sizes.cols) < outputs + std::gcd(sizes.cols, 64) &&
           10 * sizes.blocks_for(problem) >=
               std::int64_t{min_blocks_in_tenths} * gpu.multiprocessors;
  }

  /// Whether it could beat that row: it is not mostly padding, nor a sliver of the channels.
  [[nodiscard]] bool worth_timing(int outputs) const {
    return sizes.cols < 2 * outputs && 4 * sizes.cols >= lesser(outputs, 256);
  }
};

/// The last row suits any layer.
inline int row_by_rules(const GpuState& gpu, std::span<const TileRule> rules,
                        const TileProblem& problem) {
  const int last = static_cast<int>(rules.size()) - 1;
  const int asked = gpu.thresholds.tile.value_or(-1);
  for (int row = greater(asked, 0); row < last; ++row) {
    if (rules[row].fits(gpu) && (asked >= 0 || rules[row].suits(gpu, problem))) return row;
  }
  return last;
}

/// The least of a few runs, after one that loads the kernel.
inline double seconds_by_events(const Cuda& gpu, const std::function<void()>& work) {
  constexpr int runs = 4;
  const DeviceGuard guard(gpu.ordinal());
  OwnedEvent marks[runs + 1];
  for (OwnedEvent& mark : marks) mark = make_event(gpu.ordinal(), cudaEventDefault);
  for (int run = 0; run <= runs; ++run) {
    work();
    guard.check(cudaEventRecord(marks[run].get(), gpu.stream()), "recording an event");
  }
  gpu.synchronize();
  float least = 0;
  for (int run = 0; run < runs; ++run) {
    float milliseconds = 0;
    guard.check(cudaEventElapsedTime(&milliseconds, marks[run].get(), marks[run + 1].get()),
                "timing a tile");
    least = run == 0 ? milliseconds : lesser(least, milliseconds);
  }
  return least / 1e3;
}

/// `rehearse(row)` queues the problem with that row's tile, and changes nothing that a user sees.
inline int tuned_row(const Cuda& gpu, std::span<const TileRule> rules, const TileProblem& problem,
                     const std::function<void(int)>& rehearse) {
  GpuState& state = gpu_state(gpu);
  TileTuner& tuner = state.tuner;
  if (const auto winner = tuner.winner(problem)) return *winner;
  const int usual = row_by_rules(state, rules, problem);
  if (problem.rows == 0 || current_capture(gpu) != 0) return usual;

  TileTrial trial{problem, {}};
  const auto time = [&](int row) {
    const auto work = [&] { rehearse(row); };
    trial.add({row, rules[row].sizes,
               tuner.clock ? tuner.clock(gpu, work) : seconds_by_events(gpu, work)});
  };
  time(usual);  // first, so that it wins a tie
  for (int row = 0; row < std::ssize(rules); ++row) {
    if (row != usual && rules[row].fits(state) &&
        rules[row].worth_timing(problem.filter.group_outputs))
      time(row);
  }
  return tuner.keep(trial);
}

}  // namespace spvox::detail
