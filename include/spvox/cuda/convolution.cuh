// Sparse convolution on CUDA: prepares the operands, picks a tile and launches the kernel.
#pragma once

#include <cstdint>

#include "spvox/core/conv_problem.hpp"
#include "spvox/cuda/implicit_gemm.cuh"
#include "spvox/cuda/pairs.cuh"
#include "spvox/cuda/tuning.cuh"

namespace spvox::detail {

/// `[taps, out_channels, depth]`.
template <class T>
struct FilterLayout<T, Cuda> {
  using Element = T;

  std::int64_t depth;
  int width;
  int taps;

  explicit FilterLayout(const FilterShape& shape)
      : depth(round_up(shape.in_channels, Multiplier<T>::depth)),
        width(shape.out_channels),
        taps(shape.taps) {}

  [[nodiscard]] std::int64_t size() const { return offset(taps, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int in, int out) const {
    return (std::int64_t{tap} * width + out) * depth + in;
  }
};

template <class T>
inline constexpr int chunk_elements = sizeof(Chunk) / sizeof(T);

template <class T>
bool rows_start_on_chunks(const T* data, int channels) {
  return reinterpret_cast<std::uintptr_t>(data) % sizeof(Chunk) == 0 &&
         channels % chunk_elements<T> == 0;
}

/// Copies rows into whole, aligned chunks, padded with zeros.
template <class T>
struct PadRows {
  Rows rows;
  int channels;
  int chunks;
  const T* source;
  T* target;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / chunks;
    if (row >= rows.count()) return;
    const int first = static_cast<int>(i - row * chunks) * chunk_elements<T>;
    Pack<T, chunk_elements<T>> chunk{};
    SPVOX_UNROLL
    for (int j = 0; j < chunk_elements<T>; ++j) {
      if (first + j < channels) chunk[j] = source[row * channels + first + j];
    }
    chunk.store(target + i * chunk_elements<T>);
  }
};

template <class T>
void convolve(const Cuda& gpu, const PairTable<Cuda>& table, const ConvProblem<T, Cuda>& problem) {
  const int channels = problem.shape.in_channels;
  const int chunks = ceil_div(channels, chunk_elements<T>);
  const T* input = problem.input;
  Buffer<T> padded;
  if (!rows_start_on_chunks(input, channels)) {
    // One pass over the input is cheaper than narrow copies for every tap that reads it.
    const std::int64_t total = std::int64_t{problem.input_rows.capacity} * chunks;
    padded = allocate<T>(gpu, total * chunk_elements<T>);
    for_each(gpu, total, PadRows<T>{problem.input_rows, channels, chunks, input, padded.get()});
    input = padded.get();
  }

  const Epilogue<T>& epilogue = problem.epilogue;
  const auto tap_bytes =
      static_cast<unsigned>(FilterLayout<T, Cuda>(problem.shape).depth * sizeof(T));
  const GemmArguments<T> arguments{
      .source = {.taps = table.taps,
                 .channels = epilogue.channels,
                 .input_bytes = static_cast<unsigned>(chunks * chunk_bytes),
                 .tap_bytes = tap_bytes,
                 .step_taps = static_cast<int>(line_bytes / tap_bytes),
                 .step_rest = line_bytes % tap_bytes,
                 .input = input,
                 .filter = problem.filter,
                 .neighbors = table.neighbors.get()},
      .rows = problem.output_rows,
      .schedule = table.schedule.get(),
      .epilogue = epilogue,
      .aligned_rows = rows_start_on_chunks(epilogue.output, epilogue.channels) &&
                      rows_start_on_chunks(epilogue.residual, epilogue.channels)};
  with_tile<T>(*Access::state(gpu), arguments.rows.capacity, epilogue.channels,
               [&]<class Tile>(Tile) { launch_implicit_gemm<Tile>(gpu, arguments); });
}

}  // namespace spvox::detail
