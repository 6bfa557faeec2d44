// The inline PTX of the convolution, with stand-ins for what sm_75 lacks.
#pragma once

#include <cstdint>

#include "spvox/core/feature_type.hpp"

namespace spvox::detail {

/// `threadIdx.x`, read where this is called. What derives from it is then worked out there too, and
/// not lifted out of an outer loop, to be spilled while the inner one runs.
__device__ inline unsigned reread_thread_id() {
  unsigned thread = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread < 1024);
  return thread;
}

/// `blockIdx.x` in the same way.
__device__ inline unsigned reread_block_id() {
  unsigned block = 0;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
  return block;
}

/// Sixteen bytes: the unit of every copy and shared-memory access.
using Chunk = uint4;

/// An address in the shared state space, as PTX takes it.
using SharedAddress = std::uint32_t;

__device__ inline SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

/// Starts copying a chunk from global to shared memory. Unless `present`, it writes zeros, and
/// `source` may be any number.
__device__ inline void copy_async(SharedAddress target, std::uint64_t source, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
#else
  *static_cast<Chunk*>(__cvta_shared_to_generic(target)) =
      present ? __ldg(reinterpret_cast<const Chunk*>(source)) : Chunk{};
#endif
}

/// Closes a group of this thread's copies.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

__device__ inline Chunk load_chunk(SharedAddress address) {
  Chunk chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

/// Loads four 8x8 matrices of 16-bit values. Lane `l` names row `l % 8` of matrix `l / 8`.
__device__ inline void load_matrices(std::uint32_t (&fragments)[4], SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(row)
               : "memory");
}

/// Loads four matrices, each transposed.
__device__ inline void load_transposed(std::uint32_t (&fragments)[4], SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(row)
               : "memory");
}

/// `sums[16x8] += a[16x8] * b[8x8]`, from fp16 into fp32.
__device__ inline void mma_16x8x8(float (&sums)[4], std::uint32_t a0, std::uint32_t a1,
                                  std::uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// `sums[16x8] += a[16xK] * b[Kx8]`, where `K` values of the given type are two chunks. All
/// types share one layout of fragments. Only `Half` and int8 have tensor cores before sm_80.
__device__ inline void mma(Half /*a*/, Half /*b*/, float (&sums)[4], const std::uint32_t (&a)[4],
                           std::uint32_t b0, std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  mma_16x8x8(sums, a[0], a[1], b0);
  mma_16x8x8(sums, a[2], a[3], b1);
#endif
}

/// `sums[8x8] += a[8x16] * b[16x8]`, from int8 into int32.
__device__ inline void mma_8x8x16(int& first, int& second, std::uint32_t a, std::uint32_t b) {
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(first), "+r"(second)
      : "r"(a), "r"(b));
}

__device__ inline void mma(std::int8_t /*a*/, std::int8_t /*b*/, int (&sums)[4],
                           const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  mma_8x8x16(sums[0], sums[1], a[0], b0);
  mma_8x8x16(sums[2], sums[3], a[1], b0);
  mma_8x8x16(sums[0], sums[1], a[2], b1);
  mma_8x8x16(sums[2], sums[3], a[3], b1);
#endif
}

#if __CUDA_ARCH__ >= 800
__device__ inline void mma(BFloat16 /*a*/, BFloat16 /*b*/, float (&sums)[4],
                           const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ inline void mma(Tf32 /*a*/, Tf32 /*b*/, float (&sums)[4], const std::uint32_t (&a)[4],
                           std::uint32_t b0, std::uint32_t b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

/// Whether the tensor cores of this architecture multiply these types into a `Sum`.
template <class Left, class Right, class Sum>
concept HasMma = requires(Sum (&sums)[4], const std::uint32_t (&a)[4]) {
  mma(Left{}, Right{}, sums, a, 0U, 0U);
};

}  // namespace spvox::detail
