// int8 has no NaN, so the rows that hold one are marked beside their steps, and the marks follow
// the pairs. Until a NaN is met, that costs the CPU nothing and a GPU one kernel that returns at
// once.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "spvox/detail/backend.hpp"
#include "spvox/detail/kernel/int8.hpp"
#include "spvox/detail/kernel/readers.hpp"

namespace spvox::detail {

/// `[1 + rows]`: a mark for the whole, and if that is set, one for each row. Null stands for none.
struct NanRows {
  static constexpr std::uint32_t marked = 0;
  static constexpr std::uint32_t clear = ~0U;

  struct View {
    std::uint32_t* marks;

    [[nodiscard]] SPVOX_HOST_DEVICE bool any() const { return marks && marks[0] == marked; }
    [[nodiscard]] SPVOX_HOST_DEVICE bool has(std::int64_t row) const {
      return marks[1 + row] == marked;
    }
  };

  Buffer<std::uint32_t> marks{};

  [[nodiscard]] View view() const { return {marks.get()}; }
};

template <int N>
SPVOX_HOST_DEVICE SPVOX_INLINE bool has_nan(const Pack<float, N>& values) {
#ifdef __CUDA_ARCH__
  unsigned found = 0;
  for (int i = 0; i < N; i += 2) {
    unsigned either = 0;
    asm("set.nan.u32.f32 %0, %1, %2;" : "=r"(either) : "f"(values[i]), "f"(values[(i + 1) % N]));
    found |= either;
  }
  return found != 0;
#else
  std::int32_t margins = 0;  // by the bits, so that fast-math cannot drop the test
  SPVOX_AS_VECTOR
  for (int i = 0; i < N; ++i)
    margins |= 0x7f800000 - (bit_cast<std::int32_t>(values[i]) & INT32_MAX);
  return margins < 0;
#endif
}

/// A writer that marks the rows with a NaN, and rounds them all if it has a place for that.
struct MarkedRows {
  RoundedRows rounded;
  std::uint32_t* marks;
  int parts = 1;  // how many of the rows that it is given make one that it marks

  template <class U, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<U, N>& run, std::int64_t row,
                                            int channel) const {
    const auto values = convert_each<float>(run);
    if (rounded.rows.data) rounded.store(values, row, channel);
    if (!has_nan(values)) return;
    atomic_min(marks[0], NanRows::marked);
    atomic_min(marks[1 + row / parts], NanRows::marked);
  }
};

/// Takes each run of a matrix as a row of its own, so that only a thread with a NaN divides.
template <class T>
struct RoundRun {
  static constexpr int length = run_bytes / sizeof(T);

  Rows rows;
  const T* input;
  MarkedRows output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t run) const {
    if (run >= std::int64_t{rows.count()} * output.parts) return;
    output.store(Pack<T, length>::load(input + run * length), run, 0);
  }
};

template <class T, class Device>
NanRows round_and_mark(const Device& device, Rows rows, Matrix<const T> input,
                       RoundedRows rounded) {
  const std::int64_t words = std::int64_t{rows.capacity} + 1;
  const NanRows found{allocate<std::uint32_t>(device, words)};
  fill_bytes(device, found.marks.get(), 0xff, words * sizeof(std::uint32_t));
  if constexpr (!std::is_base_of_v<HostPolicy, Device>) {
    constexpr int length = RoundRun<T>::length;
    if (input.pitch % length == 0) {
      const MarkedRows runs{
          {{rounded.rows.data, length}, rounded.scale}, found.marks.get(), input.pitch / length};
      for_each(device, std::int64_t{rows.capacity} * runs.parts,
               RoundRun<T>{rows, input.data, runs});
      return found;
    }
  }
  for_each_run<T>(device, rows, input.pitch,
                  Transfer{input, MarkedRows{rounded, found.marks.get()}});
  return found;
}

/// What an operation in int8 read and wrote.
struct NanRoute {
  NanRows input;
  NanRows residual;
  Rows outputs;
  Int8Epilogue epilogue;
};

struct SpreadNan {
  NanRows::View input;
  NanRows::View residual;
  Matrix<const std::int32_t> neighbors;  // null if each row reads itself
  Rows rows;
  int channels;
  void* output;  // or null
  Storage storage;
  std::uint32_t* marks;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    const bool any = input.any() || residual.any();
    if (row == 0) marks[0] = any ? NanRows::marked : NanRows::clear;
    if (!any || row >= rows.count()) return;
    const bool reached = (residual.any() && residual.has(row)) || (input.any() && reads_nan(row));
    marks[1 + row] = reached ? NanRows::marked : NanRows::clear;
    for (int channel = 0; reached && output && channel < channels; ++channel) {
      const std::int64_t at = row * channels + channel;
      if (storage == Storage::half) {
        static_cast<Half*>(output)[at] = Half(NAN);
      } else {
        static_cast<float*>(output)[at] = NAN;
      }
    }
  }

  [[nodiscard]] SPVOX_HOST_DEVICE bool reads_nan(std::int64_t row) const {
    if (!neighbors.data) return input.has(row);
    for (int tap = 0; tap < neighbors.pitch; ++tap) {
      const int source = neighbors.data[row * neighbors.pitch + tap];
      if (source >= 0 && input.has(source)) return true;
    }
    return false;
  }
};

/// Fills with NaN each row of the floating-point output that read a marked one. Gives those rows.
template <class Device>
NanRows spread_nan(const Device& device, const PairTable<Device>* pairs, const NanRoute& route) {
  if (route.outputs.capacity == 0) return {};
  if constexpr (std::is_base_of_v<HostPolicy, Device>) {
    if (!route.input.view().any() && !route.residual.view().any()) return {};
  }
  const auto neighbors = pairs ? shared_neighbors(device, *pairs, route.outputs) : nullptr;
  const NanRows reached{allocate<std::uint32_t>(device, std::int64_t{route.outputs.capacity} + 1)};
  for_each(device, route.outputs.capacity,
           SpreadNan{route.input.view(),
                     route.residual.view(),
                     {neighbors.get(), pairs ? pairs->taps : 1},
                     route.outputs,
                     route.epilogue.channels,
                     route.epilogue.output,
                     route.epilogue.storage,
                     reached.marks.get()});
  return reached;
}

}  // namespace spvox::detail
