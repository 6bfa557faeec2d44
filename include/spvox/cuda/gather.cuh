// Brings the operands of the convolution into shared memory, one step at a time.
#pragma once

#include <cstdint>

#include "spvox/cuda/ptx.cuh"
#include "spvox/cuda/tile.cuh"

namespace spvox::detail {

struct GatherSource {
  int taps;
  int channels;                   // of the output
  unsigned input_bytes;           // in a row of `input`; whole chunks
  unsigned tap_bytes;             // in a line of `filter`: the same, or one more chunk of zeros
  const void* input;              // [input rows, input_bytes]
  const void* filter;             // [taps, channels, tap_bytes]
  const std::int32_t* neighbors;  // [output rows, taps]
};

using FourRows = Pack<std::int32_t, 4>;

/// Addresses are integers here, since that of a missing row points nowhere.
__device__ inline std::uint64_t address_of(std::uint64_t base, unsigned index, unsigned stride) {
  return base + std::uint64_t{index} * stride;
}

/// A warp gathers whole groups. This is the first slot of its `i`th.
template <class Tile>
__device__ int gathered_slot(int i) {
  return (warp_id() * (Tile::groups / Tile::warps) + i) * group_rows;
}

/// Stages one word of the tile's neighbours, a tap to a lane, and returns the taps that any of its
/// outputs has.
template <class Tile>
__device__ std::uint32_t stage_neighbors(const GatherSource& source, typename Tile::Shared& shared,
                                         int first_tap) {
  const int tap = first_tap + lane_id();
  int common_sign = -1;
  SPVOX_UNROLL
  for (int i = 0; i < Tile::rows / Tile::warps; i += 4) {
    const int slot = gathered_slot<Tile>(0) + i;
    const FourRows rows = FourRows::load(shared.output_rows + slot);
    FourRows neighbors;
    SPVOX_UNROLL
    for (int j = 0; j < 4; ++j) {
      const bool exists = rows[j] >= 0 && tap < source.taps;
      neighbors[j] =
          exists ? __ldg(source.neighbors + tap + std::int64_t{rows[j]} * source.taps) : -1;
      common_sign &= neighbors[j];
    }
    if (tap < source.taps) neighbors.store(shared.neighbors[lane_id()] + slot);
  }
  const std::uint32_t warp_taps = __ballot_sync(all_lanes, common_sign >= 0);
  if (lane_id() == 0) shared.taps_of_warp[warp_id()] = warp_taps;
  __syncthreads();
  std::uint32_t taps = 0;
  SPVOX_UNROLL
  for (const std::uint32_t some : shared.taps_of_warp) taps |= some;
  return taps;
}

/// Walks the input channels of `taps`, laid end to end. Eight lanes copy a line, and each keeps to
/// one chunk of the step, so each has a tap and an offset of its own.
template <class Tile, class Sums>
class Gatherer {
 public:
  __device__ Gatherer(const GatherSource& source, typename Tile::Shared& shared, int first_tap,
                      std::uint32_t taps)
      : source_(source),
        shared_(shared),
        inputs_(shared.stages[0].inputs, first_slot(0), lane_id() % step_chunks),
        weights_(shared.stages[0].weights, thread_id() / step_chunks, lane_id() % step_chunks),
        filter_(address_of(reinterpret_cast<std::uint64_t>(source.filter),
                           first_tap * source.channels, source.tap_bytes)),
        taps_(taps) {
    SPVOX_UNROLL
    for (int pass = 0; pass < weight_passes; ++pass) {
      const int line = pass * lines_per_pass + thread_id() / step_chunks;
      // Columns past the last channel repeat it; nothing stores them.
      channels_[pass] =
          lesser(Tile::first_channel() + Sums::channel_of_column(line), source.channels - 1);
    }
    advance(lane_id() % step_chunks * chunk_bytes);
  }

  /// Starts the copies of the next step.
  __device__ void fetch(int stage) {
    const int shift = stage * static_cast<int>(sizeof(typename Tile::Stage));
    gather_inputs(inputs_.shifted(shift), shared_.stages[stage].live);
    copy_weights(weights_.shifted(shift));
    advance(line_bytes);
  }

 private:
  static constexpr int groups = Tile::groups / Tile::warps;
  static constexpr int lines_per_pass = Tile::threads / step_chunks;
  static constexpr int weight_passes = ceil_div(Tile::cols, lines_per_pass);

  __device__ static int first_slot(int group) {
    return gathered_slot<Tile>(group) + lane_id() / step_chunks * 4;
  }

  /// Also reads the rows of the next step, which hides their latency behind this step's products.
  __device__ void advance(int bytes) {
    offset_ += bytes;
#pragma unroll 1
    for (; offset_ >= source_.tap_bytes; offset_ -= source_.tap_bytes) taps_ &= taps_ - 1;
    tap_ = greater(__ffs(static_cast<int>(taps_)) - 1, 0);
    SPVOX_UNROLL
    for (int group = 0; group < groups; ++group) {
      rows_[group] = FourRows::load(shared_.neighbors[tap_] + first_slot(group));
    }
  }

  /// A missing input becomes zeros. A group with no input at all copies nothing.
  __device__ void gather_inputs(Swizzled target, std::uint32_t* live_groups) const {
    const bool in_row = taps_ != 0 && offset_ < source_.input_bytes;
    const std::uint64_t column = reinterpret_cast<std::uint64_t>(source_.input) + offset_;
    SPVOX_UNROLL
    for (int group = 0; group < groups; ++group) {
      const FourRows& rows = rows_[group];
      const bool live =
          __any_sync(all_lanes, in_row && (rows[0] & rows[1] & rows[2] & rows[3]) >= 0);
      if (lane_id() == 0) live_groups[warp_id() * groups + group] = live;
      if (!live) continue;
      SPVOX_UNROLL
      for (int j = 0; j < 4; ++j) {
        copy_async(target.at(group * group_rows + j, 0),
                   address_of(column, rows[j], source_.input_bytes), in_row && rows[j] >= 0);
      }
    }
  }

  __device__ void copy_weights(Swizzled target) const {
    if (lines_per_pass > Tile::cols && thread_id() >= Tile::cols * step_chunks) return;
    const std::uint64_t column =
        address_of(filter_ + offset_, tap_ * source_.channels, source_.tap_bytes);
    SPVOX_UNROLL
    for (int pass = 0; pass < weight_passes; ++pass) {
      copy_async(target.at(pass * lines_per_pass, 0),
                 address_of(column, channels_[pass], source_.tap_bytes), taps_ != 0);
    }
  }

  const GatherSource& source_;
  typename Tile::Shared& shared_;
  Swizzled inputs_;
  Swizzled weights_;
  std::uint64_t filter_;
  int channels_[weight_passes];
  std::uint32_t taps_;  // the current one and those to come
  int tap_ = 0;
  unsigned offset_ = 0;  // in bytes, within the tap
  FourRows rows_[groups];
};

}  // namespace spvox::detail
