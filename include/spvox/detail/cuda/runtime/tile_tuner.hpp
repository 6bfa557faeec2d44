// The tiles of the convolution as values, and what has been measured of them on one GPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox {

class Cuda;

}  // namespace spvox

namespace spvox::detail {

/// All that the choice of a tile looks at.
struct TileProblem {
  int value_bytes;
  bool narrow;
  bool warpgroups;
  FilterShape filter;
  int rows;
  int parts;  // of the taps

  /// Problems are alike if only their rows differ, and those lie in the same half of an octave.
  [[nodiscard]] auto kind() const {
    const auto size = static_cast<int>(std::bit_width(std::uint64_t{1} * rows * rows));
    return std::tuple(value_bytes, narrow, warpgroups, filter.taps, filter.groups,
                      filter.group_inputs, filter.group_outputs, parts, size);
  }
};

/// The arguments of a `Tile`.
struct TileSizes {
  int rows;
  int cols;
  int warp_rows;
  int warp_cols;
  int stages;
  int blocks;

  [[nodiscard]] std::int64_t blocks_for(const TileProblem& problem) const {
    return std::int64_t{ceil_div(problem.rows, rows)} * problem.parts * problem.filter.groups *
           ceil_div(problem.filter.group_outputs, cols);
  }
};

struct TileTime {
  int row;  // of its table
  TileSizes sizes;
  double seconds;
};

/// The candidates for one problem, the quickest first.
struct TileTrial {
  TileProblem problem;
  std::vector<TileTime> times;

  /// It comes after its equals.
  void add(const TileTime& time) {
    times.insert(std::ranges::upper_bound(times, time.seconds, {}, &TileTime::seconds), time);
  }
};

/// Threads may share one. If two meet a new kind of problem at once, the first to finish decides.
class TileTuner {
 public:
  std::atomic<bool> on = false;
  /// The seconds that the GPU takes for the work which a function queues. Events measure them,
  /// unless a test sets this.
  std::function<double(const Cuda&, const std::function<void()>&)> clock;

  [[nodiscard]] std::optional<int> winner(const TileProblem& problem) {
    const std::scoped_lock lock(mutex_);
    const auto found = trials_.find(problem.kind());
    return found == trials_.end() ? std::nullopt : std::optional(found->second.times.front().row);
  }

  /// Returns the winner.
  int keep(const TileTrial& trial) {
    const std::scoped_lock lock(mutex_);
    return trials_.try_emplace(trial.problem.kind(), trial).first->second.times.front().row;
  }

  [[nodiscard]] std::vector<TileTrial> trials() {
    const std::scoped_lock lock(mutex_);
    std::vector<TileTrial> all;
    all.reserve(trials_.size());
    for (const auto& [kind, trial] : trials_) all.push_back(trial);
    return all;
  }

 private:
  std::mutex mutex_;
  std::map<decltype(std::declval<TileProblem>().kind()), TileTrial> trials_;
};

}  // namespace spvox::detail
