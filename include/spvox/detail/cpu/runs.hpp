// The CPU's loops over rows of channels, where a run is one vector.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/detail/cpu/algorithms.hpp"
#include "spvox/detail/cpu/simd.hpp"
#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

/// Calls `body.visit<N>(row, channel)` over one row: whole vectors of `T`'s sums, then the rest.
template <class T, class Registers, class Body>
SPVOX_INLINE void visit_runs(const Body& body, std::int64_t row, int channels) {
  constexpr int lanes = Vector<Accumulator<T>, Registers::bytes>::lanes;
  int channel = 0;
  if constexpr (lanes > 1) {
    for (; channel + lanes <= channels; channel += lanes) body.template visit<lanes>(row, channel);
  }
  for (; channel < channels; ++channel) body.template visit<1>(row, channel);
}

/// The rows that one task takes.
struct RowRange {
  int first;
  int end;
  Channels channels;
};

template <class T, class Body>
struct RunsKernel {
  RowRange rows;
  const Body& body;

  template <class Registers>
  SPVOX_INLINE void run() const {
    const auto [first, end, channels] = rows;
    const Body local = body;  // stores cannot alias a local, so its members stay in registers
    for (int row = first; row < end; ++row) visit_runs<T, Registers>(local, row, channels.count);
  }
};

/// The threads that share a row. On the CPU there is one.
struct SoloTeam {
  static constexpr int size = 1;

  SPVOX_HOST_DEVICE static SPVOX_INLINE int rank() { return 0; }

  template <class T>
  SPVOX_HOST_DEVICE static SPVOX_INLINE T from(int /*rank*/, T value) {
    return value;
  }
};

template <class T, class Body>
struct RowsKernel {
  RowRange rows;
  const Body& body;

  template <class Registers>
  SPVOX_INLINE void run() const {
    constexpr int lanes = Vector<Accumulator<T>, Registers::bytes>::lanes;
    const auto [first, end, channels] = rows;
    const Body local = body;
    if (channels.granule % lanes == 0) {
      for (int row = first; row < end; ++row) local.template visit<lanes, SoloTeam>(row);
    } else {
      for (int row = first; row < end; ++row) local.template visit<1, SoloTeam>(row);
    }
  }
};

/// A value is as much work as `cost` plain ones.
template <class Kernel, class Body>
void run_over_rows(const Cpu& cpu, Rows rows, Channels channels, const Body& body, int cost = 1) {
  if (channels.count == 0) return;
  const int count = rows.count();
  const int grain = ceil_div(1 << 14, channels.count * cost);
  run_tasks(cpu, ceil_div(count, grain), [&](std::int64_t task) {
    const int first = static_cast<int>(task) * grain;
    run_vectorized(cpu.instruction_set(),
                   Kernel{{first, lesser(first + grain, count), channels}, body});
  });
}

template <class T, class Body>
void for_each_run(const Cpu& cpu, Rows rows, Channels channels, const Body& body) {
  run_over_rows<RunsKernel<T, Body>>(cpu, rows, channels, body);
}

template <class T, class Body>
void for_each_row(const Cpu& cpu, Rows rows, Channels channels, const Body& body) {
  run_over_rows<RowsKernel<T, Body>>(cpu, rows, channels, body);
}

/// A narrow input in the type of its sums. Converting it once beats converting it for every tap.
template <class Sum, class T>
Buffer<const Sum> widened(const Cpu& cpu, Matrix<const T> input, Rows rows) {
  if constexpr (std::is_same_v<T, Sum>) {
    return {Buffer<void>(), input.data};
  } else {
    const auto wide = allocate<Sum>(cpu, std::int64_t{rows.count()} * input.pitch);
    const auto widen = [&](std::int64_t first, int count, int pitch) {
      for_each_run<T>(cpu, Rows{count}, pitch,
                      Transfer{Matrix<const T>{input.data + first, pitch},
                               Matrix<Sum>{wide.get() + first, pitch}});
    };
    // As long rows, so that few channels still make whole vectors.
    constexpr int length = 1024;
    const std::int64_t size = std::int64_t{rows.count()} * input.pitch;
    widen(0, static_cast<int>(size / length), length);
    widen(size - size % length, 1, static_cast<int>(size % length));
    return wide;
  }
}

}  // namespace spvox::detail
