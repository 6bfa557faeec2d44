// A bitmap that knows how many set bits come before each of its words, and so each one's rank.
//
// One kernel marks the bits, and counts those of each chunk as it goes. Its last block turns the
// counts into a running sum. A second kernel ranks each chunk that has any, and visits its bits.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "spvox/detail/cuda/last_block.cuh"

namespace spvox::detail {

inline constexpr unsigned word_bits = 32;

struct alignas(8) RankedWord {
  std::uint32_t bits;
  std::int32_t before;  // only where `bits` has any

  /// In the whole bitmap, for a position within this word.
  [[nodiscard]] __device__ int bits_before(std::uint32_t position) const {
    return before + __popc(bits & ((1U << position % word_bits) - 1));
  }

  /// The same, or -1 if that bit is clear.
  [[nodiscard]] __device__ int rank(std::uint32_t position) const {
    return bits >> position % word_bits & 1 ? bits_before(position) : -1;
  }
};

/// A view of memory that starts out zero.
struct RankedBits {
  static constexpr int threads = 256;  // of both kernels, and the words of a chunk
  static constexpr unsigned chunk_bits = threads * word_bits;
  using Scan = cub::BlockScan<int, threads, cub::BLOCK_SCAN_WARP_SCANS>;

  int chunks = 0;
  RankedWord* words = nullptr;
  std::int32_t* starts = nullptr;  // [chunks + 1]: the bits in each chunk, and then those before it
  unsigned* arrivals = nullptr;
  std::int32_t* total = nullptr;  // may be null

  RankedBits() = default;

  /// `memory` holds `size_for(word_count)` elements.
  RankedBits(RankedWord* memory, int word_count)
      : chunks(ceil_div(word_count, threads)),
        words(memory),
        starts(reinterpret_cast<std::int32_t*>(words + std::int64_t{chunks} * threads)),
        arrivals(reinterpret_cast<unsigned*>(starts + chunks + 1)) {}

  static std::int64_t size_for(int word_count) {
    return std::int64_t{ceil_div(word_count, threads)} * (threads + 1) + 1;
  }

  /// Sets the first `count` of these bits. Neighbours within a word share an atomic, and the
  /// atomics overlap.
  template <int N>
  __device__ void mark(const std::uint32_t (&positions)[N], int count) const {
    std::uint32_t wanted[N];
    std::uint32_t held[N];
    std::uint32_t carried = 0;
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const std::uint32_t word = positions[i] / word_bits;
      const bool goes_on = i + 1 < lesser(count, N) && positions[(i + 1) % N] / word_bits == word;
      carried |= 1U << positions[i] % word_bits;
      wanted[i] = carried;
      held[i] = i < count && !goes_on ? atomicOr(&words[word].bits, carried) : ~0U;
      if (!goes_on) carried = 0;
    }
    SPVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      const std::uint32_t fresh = wanted[i] & ~held[i];
      if (fresh != 0) atomicAdd(starts + positions[i] / chunk_bits, __popc(fresh));
    }
  }

  /// Every thread of a kernel that marks ends with this.
  __device__ void finish_marking() const {
    __shared__ Scan::TempStorage scratch;
    if (!arrives_last(arrivals, gridDim.x)) return;
    constexpr int each = 8;
    int before = 0;
    for (int round = 0; round <= chunks; round += threads * each) {
      const int first = round + thread_id() * each;
      int counts[each];
      SPVOX_UNROLL
      for (int i = 0; i < each; ++i) counts[i] = first + i < chunks ? starts[first + i] : 0;
      int sum = 0;
      Scan(scratch).ExclusiveSum(counts, counts, sum);
      SPVOX_UNROLL
      for (int i = 0; i < each; ++i) {
        if (first + i <= chunks) starts[first + i] = before + counts[i];
      }
      before += sum;
      __syncthreads();
    }
    if (total && thread_id() == 0) *total = before;
  }
};

/// Calls `visit(rank, position)` for each set bit, and `visit.finish()` in every thread. The bits
/// of a chunk pass through a list, so that threads share them evenly and write side by side.
template <class Visit>
static __global__ void __launch_bounds__(RankedBits::threads)
    rank_bits_kernel(const RankedBits bits, const Visit visit) {
  begin_short_kernel();
  __shared__ RankedBits::Scan::TempStorage scratch;
  __shared__ std::uint16_t listed[RankedBits::chunk_bits];

  const int start = bits.starts[blockIdx.x];
  if (const int count = bits.starts[blockIdx.x + 1] - start; count > 0) {
    RankedWord& word = bits.words[blockIdx.x * RankedBits::threads + threadIdx.x];
    std::uint32_t left = word.bits;
    int place = 0;
    RankedBits::Scan(scratch).ExclusiveSum(__popc(left), place);
    if (left != 0) word.before = start + place;
#pragma unroll 1
    for (; left != 0; left &= left - 1) {
      listed[place++] = threadIdx.x * word_bits + __ffs(static_cast<int>(left)) - 1;
    }
    __syncthreads();
#pragma unroll 1
    for (int i = thread_id(); i < count; i += RankedBits::threads) {
      visit(start + i, blockIdx.x * RankedBits::chunk_bits + listed[i]);
    }
  }
  visit.finish();
}

template <class Visit>
void rank_bits(const Cuda& gpu, const RankedBits& bits, const Visit& visit) {
  launch(gpu, rank_bits_kernel<Visit>,
         LaunchShape{.blocks = bits.chunks, .threads = RankedBits::threads}, bits, visit);
}

}  // namespace spvox::detail
