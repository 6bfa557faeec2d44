// Brings the inputs of the convolution into shared memory, one step at a time.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/ptx.cuh"
#include "spvox/detail/cuda/conv/tile.cuh"
#include "spvox/detail/cuda/pairs/table.cuh"

namespace spvox::detail {

struct GatherPlan {
  PairView pairs;
  int group_channels;    // of one group of the output
  unsigned row_bytes;    // of `input`
  unsigned group_bytes;  // of one group's part of that row; whole chunks
  unsigned tap_bytes;    // in a line of `filter`: as many, or one more chunk of zeros
  int step_taps;         // a step is this many whole taps
  unsigned step_rest;    // and this many bytes
  const void* input;     // [input rows, row_bytes]
  const void* filter;    // a line of `tap_bytes` for each tap and output channel
  unsigned tap_pitch;    // from one tap's line to the next one's
  unsigned channel_pitch;

  /// The first output channel of this block's group.
  [[nodiscard]] __device__ int group_start() const {
    return static_cast<int>(blockIdx.z) * group_channels;
  }
};

/// Addresses are integers here, since that of a missing row points nowhere. Left to itself, nvcc
/// widens a stride before the main loop, and then multiplies in 64 bits.
__device__ inline std::uint64_t address_of(std::uint64_t base, unsigned index, unsigned stride) {
  std::uint64_t address = 0;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(stride), "l"(base));
  return address;
}

template <class T>
__device__ const T* global_at(std::uint64_t address) {
  return static_cast<const T*>(__cvta_global_to_generic(address));
}

/// Stages the rows of the tile's `slots`, and gives lane `l` of a warp the `l`th of the warp's
/// share. Slots past the last output repeat it, and are not stored. Doing this for each word of
/// taps keeps a register free meanwhile.
template <class Tile>
__device__ int stage_output_rows(const GatherPlan& plan, typename Tile::Shared& shared,
                                 int first_slot, int slots) {
  constexpr unsigned share = Tile::rows / Tile::warps;
  const unsigned thread = reread_thread_id();
  const auto slot = static_cast<int>(thread / warp_size * share + thread % share);
  const int row = plan.pairs.scheduled(first_slot + lesser(slot, slots - 1));
  if (thread % warp_size < share) shared.output_rows[slot] = slot < slots ? row : -1;
  return row;
}

/// Stages one word of the tile's neighbours, a tap to a lane, and returns the taps that any of its
/// outputs has.
template <class Tile>
__device__ std::uint32_t stage_neighbors(const GatherPlan& plan, typename Tile::Shared& shared,
                                         int output_row, int first_tap, int end_tap) {
  constexpr int rows = Tile::rows / Tile::warps;
  const bool exists = first_tap + lane_id() < end_tap;
  const int tap = exists ? first_tap + lane_id() : 0;
  Pack<std::int32_t, rows> neighbors;
  SPVOX_UNROLL
  for (int i = 0; i < rows; ++i) neighbors[i] = __shfl_sync(all_lanes, output_row, i);
  if (plan.pairs.neighbors) {
    const auto column = reinterpret_cast<std::uint64_t>(plan.pairs.neighbors + tap);
    const unsigned pitch = plan.pairs.taps * sizeof(std::int32_t);
    SPVOX_UNROLL
    for (int i = 0; i < rows; ++i)
      neighbors[i] = *global_at<std::int32_t>(
          column + std::uint64_t{static_cast<unsigned>(neighbors[i])} * pitch);
  }
  int common_sign = -1;
  SPVOX_UNROLL
  for (int i = 0; i < rows; ++i) common_sign &= neighbors[i];
  if (exists) neighbors.store(shared.neighbors[lane_id()] + warp_id() * rows);
  const std::uint32_t warp_taps = __ballot_sync(all_lanes, exists && common_sign >= 0);
  if (lane_id() == 0) shared.taps_of_warp[warp_id()] = warp_taps;
  __syncthreads();
  std::uint32_t taps = 0;
  SPVOX_UNROLL
  for (const std::uint32_t some : shared.taps_of_warp) taps |= some;
  return taps;
}

/// The staged taps that any of the tile's `Count` rows from `first` on has.
template <class Tile, int Count>
__device__ std::uint32_t taps_of_rows(const typename Tile::Shared& shared, int first) {
  constexpr int share = Tile::rows / Tile::warps;
  std::uint32_t taps = 0;
  SPVOX_UNROLL
  for (int row = 0; row < Count; row += share) taps |= shared.taps_of_warp[(first + row) / share];
  return taps;
}

/// The position of the `n`th set bit, or 0 if there are too few.
__device__ inline int nth_set_bit(std::uint32_t bits, int n) {
  int position = 0;
  SPVOX_UNROLL
  for (int half = 16; half > 0; half /= 2) {
    if (__popc(bits & ((1U << (position + half)) - 1)) <= n) position += half;
  }
  return n < __popc(bits) ? position : 0;
}

/// Eight lanes copy a line, and each keeps to one chunk of it.
struct CopyPlace {
  int line;
  int chunk;

  __device__ explicit CopyPlace(unsigned thread = reread_thread_id())
      : line(static_cast<int>(thread / step_chunks)),
        chunk(static_cast<int>(thread % step_chunks)) {}
};

/// Where in the filter a thread's chunk of a step lies.
struct TapPlace {
  int tap;
  unsigned offset;  // in bytes, within the tap
  bool exists;
};

/// Walks the input channels of `taps`, laid end to end, so each thread has a tap and an offset of
/// its own. Missing inputs, and all that lies past the last tap, arrive as zeros.
template <class Tile>
class Gatherer {
 public:
  __device__ Gatherer(const GatherPlan& plan, typename Tile::Shared& shared, int first_tap,
                      std::uint32_t taps, CopyPlace place)
      : plan_(plan),
        neighbors_(shared.neighbors[0] + place.line * rows_per_thread),
        inputs_(shared.stages[0].inputs, place.line * rows_per_thread, place.chunk),
        first_tap_(first_tap),
        lane_tap_(nth_set_bit(taps, lane_id())) {
    tap_count_ = __popc(taps);  // in the initialiser list, nvcc would show it to the host compiler
    const unsigned start = place.chunk * chunk_bytes;
    advance(start / plan.tap_bytes, start % plan.tap_bytes);
  }

  [[nodiscard]] __device__ int steps() const {
    return ceil_div<int>(tap_count_ * plan_.tap_bytes, line_bytes);
  }

  /// Whether this thread's chunk of the next step is of one of `taps`.
  [[nodiscard]] __device__ bool next_is_of(std::uint32_t taps) const {
    return position_ < tap_count_ && (taps >> tap_ & 1) != 0;
  }

  /// Starts the copies of the next step, and has `weights` start its own.
  template <class Weights>
  __device__ void fetch(int stage, const Weights& weights) {
    gather_inputs(inputs_.shifted(stage * static_cast<int>(sizeof(typename Tile::Stage))));
    weights.fetch(stage, TapPlace{first_tap_ + tap_, offset_, position_ < tap_count_});
    commit_copies();
    advance(plan_.step_taps, plan_.step_rest);
  }

 private:
  static constexpr int rows_per_thread = Tile::rows * step_chunks / Tile::threads;
  static_assert(rows_per_thread == 2 || rows_per_thread == 4 || rows_per_thread == 8);

  using InputRows = Pack<std::int32_t, rows_per_thread>;

  /// Also reads the rows of the next step, which hides their latency behind this step's products.
  __device__ void advance(int taps, unsigned bytes) {
    offset_ += bytes;
    const bool carry = offset_ >= plan_.tap_bytes;
    offset_ -= carry ? plan_.tap_bytes : 0;
    position_ += taps + carry;
    tap_ = __shfl_sync(all_lanes, lane_tap_, position_ % warp_size);
    rows_ = InputRows::load(neighbors_ + tap_ * Tile::neighbor_pitch);
  }

  __device__ void gather_inputs(Swizzled target) const {
    const bool in_row = position_ < tap_count_ && offset_ < plan_.group_bytes;
    const std::uint64_t column =
        reinterpret_cast<std::uint64_t>(plan_.input) + (blockIdx.z * plan_.group_bytes + offset_);
    SPVOX_UNROLL
    for (int i = 0; i < rows_per_thread; ++i) {
      copy_async(target.at(i, 0), address_of(column, rows_[i], plan_.row_bytes),
                 in_row && rows_[i] >= 0);
    }
  }

  const GatherPlan& plan_;
  const std::int32_t* neighbors_;
  Swizzled inputs_;
  int first_tap_;
  unsigned tap_count_;
  int lane_tap_;           // lane `l` holds the `l`th of the taps
  unsigned position_ = 0;  // among the taps
  unsigned offset_ = 0;    // in bytes, within the tap
  int tap_ = 0;
  InputRows rows_;
};

}  // namespace spvox::detail
