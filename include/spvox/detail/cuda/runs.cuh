// CUDA's loops over rows of channels, where a run is 16 bytes if the rows allow it.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/launch.cuh"
#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

template <class T>
inline constexpr int run_length = run_bytes / sizeof(T);

template <int N, class Body>
struct RunPerThread {
  Rows rows;
  int runs;  // in a row
  Body body;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / runs;
    if (row < rows.count()) body.template visit<N>(row, static_cast<int>(i - row * runs) * N);
  }
};

template <class T, class Body>
void for_each_run(const Cuda& gpu, Rows rows, Channels channels, const Body& body) {
  const std::int64_t count = rows.capacity;
  if (channels.granule % run_length<T> == 0) {
    const int runs = channels.count / run_length<T>;
    for_each(gpu, count * runs, RunPerThread<run_length<T>, Body>{rows, runs, body});
  } else {
    for_each(gpu, count * channels.count, RunPerThread<1, Body>{rows, channels.count, body});
  }
}

/// The lanes that share a row: enough to read a 128-byte line at once.
struct LaneTeam {
  static constexpr int size = 8;

  __device__ static int rank() { return lane_id() % size; }

  /// The `value` of the member with that rank. Every member must call this.
  template <class T>
  __device__ static T from(int source_rank, T value) {
    constexpr unsigned first_team = (1U << size) - 1;
    return __shfl_sync(first_team << (lane_id() - rank()), value, source_rank, size);
  }
};

template <int N, class Body>
struct RowPerTeam {
  Rows rows;
  Body body;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / LaneTeam::size;
    if (row < rows.count()) body.template visit<N, LaneTeam>(row);
  }
};

template <class T, class Body>
void for_each_row(const Cuda& gpu, Rows rows, Channels channels, const Body& body) {
  const std::int64_t threads = std::int64_t{rows.capacity} * LaneTeam::size;
  if (channels.granule % run_length<T> == 0) {
    for_each(gpu, threads, RowPerTeam<run_length<T>, Body>{rows, body});
  } else {
    for_each(gpu, threads, RowPerTeam<1, Body>{rows, body});
  }
}

}  // namespace spvox::detail
