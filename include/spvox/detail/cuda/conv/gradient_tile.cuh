// The shape of the work that one block of the weight gradient does, and its stages.
//
// A stage holds a line of each operand for each of its pairs. Threads copy lines in strips of up to
// eight chunks.
#pragma once

#include <cstdint>
#include <numeric>

#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/runs.cuh"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

inline constexpr int gradient_warps = 4;

inline std::int64_t gradient_tiles(const FilterShape& filter, int outs, int ins) {
  return std::int64_t{filter.groups} * ceil_div(filter.group_outputs, outs) *
         ceil_div(filter.group_inputs, ins);
}

/// A block computes `Size` by `Size` weights. From 64 on, its four warps take a quarter of them
/// each; in smaller tiles they take a quarter of the pairs, and each leaves a slice.
template <class T, int Size>
struct GradientTile {
  static constexpr bool by_warpgroups = false;
  static constexpr int outs = Size;
  static constexpr int ins = Size;
  static constexpr int threads = gradient_warps * warp_size;
  static constexpr int warp_side = Size >= 64 ? Size / 2 : Size;
  static constexpr int slices = Size == warp_side ? gradient_warps : 1;
  static constexpr int pairs = Size * sizeof(T) > 128 ? 32 : 64;  // in a stage
  static constexpr int pitch = Size + run_length<T>;
  static constexpr int strip_chunks = std::gcd(Size / run_length<T>, step_chunks);
  static constexpr int stages = 3;
  /// Caps the registers. Without it ptxas may spill to fit more blocks than shared memory holds.
  static constexpr int blocks = Size >= 128 ? 2 : Size >= 96 ? 3 : 4;

  struct alignas(Chunk) Stage {
    T gradients[pairs][pitch];
    T inputs[pairs][pitch];
  };

  // Where in an operand a chunk of the first strip lies, and how far on the next strip.
  __device__ static int offset(int line, int chunk) {
    return line * pitch * sizeof(T) + chunk * chunk_bytes;
  }
  static constexpr int strip_bytes = strip_chunks * chunk_bytes;
};

/// A tile for `wgmma`: each warpgroup takes 64 of its outputs, with all its inputs.
template <class T, int Outs, int Ins, int Stages, int Blocks>
struct WarpgroupGradientTile {
  static constexpr bool by_warpgroups = true;
  static constexpr int outs = Outs;
  static constexpr int ins = Ins;
  static constexpr int threads = Outs / warpgroup_rows * warpgroup_warps * warp_size;
  static constexpr int slices = 1;
  static constexpr int strip_chunks = step_chunks;
  static constexpr int strip = strip_chunks * run_length<T>;
  static constexpr int pairs = 64 / (threads / strip_chunks) * (threads / strip_chunks);
  static constexpr int stages = Stages;
  static constexpr int blocks = Blocks;
  static_assert(strip == warpgroup_rows && Ins % strip == 0 && pairs % warpgroup_depth == 0);

  struct alignas(swizzle_span) Stage {
    T gradients[Outs / strip][pairs][strip];
    T inputs[Ins / strip][pairs][strip];
  };

  __device__ static int offset(int line, int chunk) {
    return line * line_bytes + (chunk ^ line % 8) * chunk_bytes;
  }
  static constexpr int strip_bytes = pairs * line_bytes;
};

}  // namespace spvox::detail
