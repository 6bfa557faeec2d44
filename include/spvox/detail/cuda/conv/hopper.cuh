// The instructions of sm_90a: products by warpgroups, bulk copies, and the barriers of those.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <type_traits>

#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/launch.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SPVOX_HAS_WGMMA true
#else
#define SPVOX_HAS_WGMMA false
#endif

namespace spvox::detail {

inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_rows = 64;  // of its sums
inline constexpr int warpgroup_depth = 16;

/// The swizzles of `wgmma` and of bulk copies follow the bits of an address up to here.
inline constexpr int swizzle_span = 1024;

/// After the shuffle ptxas knows that a warp agrees, and keeps descriptors in uniform registers.
__device__ inline int warpgroup_id() {
  return __shfl_sync(all_lanes, warp_id() / warpgroup_warps, 0);
}

template <class T>
concept WarpgroupType = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// See `SPVOX_TILE_BOUNDS`.
template <class... Parameters>
bool runs_wgmma(GpuState& gpu, void (*kernel)(Parameters...)) {
  return gpu.generation == 9 && gpu.thresholds.warpgroups &&
         gpu.attributes(reinterpret_cast<const void*>(kernel)).maxThreadsPerBlock > warp_size;
}

/// Names a matrix in shared memory, whose lines of `LineBytes` are swizzled. Adding one moves it on
/// by a chunk. If the lines run across the depth, a wider matrix goes on in strips that lie
/// `strip_bytes` apart.
template <int LineBytes>
__device__ std::uint64_t matrix_at(SharedAddress start, unsigned strip_bytes = sizeof(Chunk)) {
  static_assert(LineBytes == 128 || LineBytes == 64);
  constexpr std::uint64_t swizzle = LineBytes == 128 ? 1 : 2;
  constexpr std::uint64_t eight_lines = 8 * LineBytes / sizeof(Chunk);
  return swizzle << 62 | eight_lines << 32 | (strip_bytes >> 4 << 16 | start >> 4);
}

// An instruction names each of its up to 128 registers.
// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define SPVOX_NAMES_32 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define SPVOX_NAMES_64 SPVOX_NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define SPVOX_NAMES_96 SPVOX_NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define SPVOX_NAMES_128 SPVOX_NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define SPVOX_NAMES_160 SPVOX_NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81"
#define SPVOX_NAMES_192 SPVOX_NAMES_160 ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define SPVOX_NAMES_224 SPVOX_NAMES_192 ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113"
#define SPVOX_NAMES_256 SPVOX_NAMES_224 ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"

#define SPVOX_BLOCK(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SPVOX_FOUR_BLOCKS(i) SPVOX_BLOCK(i), SPVOX_BLOCK(i + 1), SPVOX_BLOCK(i + 2), SPVOX_BLOCK(i + 3)
#define SPVOX_SUMS_32 SPVOX_FOUR_BLOCKS(0)
#define SPVOX_SUMS_64 SPVOX_SUMS_32, SPVOX_FOUR_BLOCKS(4)
#define SPVOX_SUMS_96 SPVOX_SUMS_64, SPVOX_FOUR_BLOCKS(8)
#define SPVOX_SUMS_128 SPVOX_SUMS_96, SPVOX_FOUR_BLOCKS(12)
#define SPVOX_SUMS_160 SPVOX_SUMS_128, SPVOX_FOUR_BLOCKS(16)
#define SPVOX_SUMS_192 SPVOX_SUMS_160, SPVOX_FOUR_BLOCKS(20)
#define SPVOX_SUMS_224 SPVOX_SUMS_192, SPVOX_FOUR_BLOCKS(24)
#define SPVOX_SUMS_256 SPVOX_SUMS_224, SPVOX_FOUR_BLOCKS(28)

#define SPVOX_WGMMA_AS(cols, type, order) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32." type "." type \
               " {" SPVOX_NAMES_##cols "}, %0, %1, 1, 1, 1, " order ", " order ";" \
               : "+l"(left), "+l"(right), SPVOX_SUMS_##cols)
#define SPVOX_WGMMA(cols) \
  template <WarpgroupType T, bool Transposed> \
  __device__ void wgmma(float (&sums)[cols / 8][4], std::uint64_t left, std::uint64_t right) { \
    constexpr bool half = std::is_same_v<T, Half>; \
    if constexpr (half && !Transposed) SPVOX_WGMMA_AS(cols, "f16", "0"); \
    if constexpr (half && Transposed) SPVOX_WGMMA_AS(cols, "f16", "1"); \
    if constexpr (!half && !Transposed) SPVOX_WGMMA_AS(cols, "bf16", "0"); \
    if constexpr (!half && Transposed) SPVOX_WGMMA_AS(cols, "bf16", "1"); \
  }

// Each starts `sums[64 x cols] += left * transpose(right)`, over a depth of 16. The lines of both
// operands run along that depth, or across it if `Transposed`.
SPVOX_WGMMA(64)
SPVOX_WGMMA(96)
SPVOX_WGMMA(128)
SPVOX_WGMMA(192)
SPVOX_WGMMA(256)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

/// Keeps the compiler from moving any use of `sums` across this place.
template <int Blocks>
__device__ void pin(float (&sums)[Blocks][4]) {
  SPVOX_UNROLL
  for (int i = 0; i < Blocks; ++i) asm volatile("" : SPVOX_BLOCK(i)::"memory");
}

/// Opens a group of this warpgroup's products.
template <int Blocks>
__device__ void begin_products(float (&sums)[Blocks][4]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but this warpgroup's latest `Pending` groups.
template <int Pending, int Blocks>
__device__ void wait_for_products(float (&sums)[Blocks][4]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(sums);
}

/// Products and bulk copies see this thread's writes to shared memory only after this.
__device__ inline void publish_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A barrier in shared memory. A phase ends when so many bulk copies have arrived.
struct CopyBarrier {
  std::uint64_t state;

  __device__ void initialize(int copies) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(copies)
                 : "memory");
  }

  /// Starts to copy a box of `bytes`, whose corner is 0 on the three inner of five axes.
  __device__ void copy_box(SharedAddress target, const CUtensorMap& source, int first, int last,
                           int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %3, %3, %4}], [%5];" ::"r"(target),
        "l"(&source), "r"(first), "r"(0), "r"(last), "r"(shared_address(this))
        : "memory");
  }

  /// Waits for the end of the phase with that lowest bit.
  __device__ void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; "
        "@!ended bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

}  // namespace spvox::detail
