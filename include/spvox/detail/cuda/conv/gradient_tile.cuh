// The shape of the work that one block of the weight gradient does.
#pragma once

#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/runs.cuh"

namespace spvox::detail {

inline constexpr int gradient_warps = 4;
inline constexpr int gradient_threads = gradient_warps * warp_size;

/// A block computes `Size` by `Size` weights. From 64 on, its four warps take a quarter of them
/// each; in smaller tiles they take a quarter of the pairs, and each leaves a slice.
template <class T, int Size>
struct GradientTile {
  static constexpr int size = Size;
  static constexpr int warp_side = Size >= 64 ? Size / 2 : Size;
  static constexpr int slices = Size == warp_side ? gradient_warps : 1;
  static constexpr int pairs = Size * sizeof(T) > 128 ? 32 : 64;  // in a stage
  static constexpr int pitch = Size + run_length<T>;
  static constexpr int stages = 3;
  /// Caps the registers. Without it ptxas may spill to fit more blocks than shared memory holds.
  static constexpr int blocks = Size >= 128 ? 2 : 4;

  struct alignas(Chunk) Stage {
    T gradients[pairs][pitch];
    T inputs[pairs][pitch];
  };
};

}  // namespace spvox::detail
