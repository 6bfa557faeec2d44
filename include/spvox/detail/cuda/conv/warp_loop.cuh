// The main loop of the convolution where each warp multiplies by itself, from its registers.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/gather.cuh"
#include "spvox/detail/cuda/conv/multiply.cuh"
#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

/// All threads copy the weights, as they do the inputs.
template <class Tile, class Sums>
class ChunkedWeights {
 public:
  __device__ ChunkedWeights(const GatherPlan& plan, typename Tile::Shared& shared, CopyPlace place)
      : plan_(plan), lines_(shared.stages[0].weights, place.line, place.chunk) {
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int column = pass * lines_per_pass + place.line;
      // Columns past the group's last channel repeat it; nothing stores them.
      const int channel = Tile::first_channel() + Sums::channel_of_column(column);
      offsets_[pass] =
          (plan.group_start() + lesser(channel, plan.group_channels - 1)) * plan.channel_pitch;
    }
  }

  __device__ void fetch(int stage, TapPlace from) const {
    if (lines_per_pass > Tile::cols && thread_id() / step_chunks >= Tile::cols) return;
    const Swizzled target = lines_.shifted(stage * static_cast<int>(sizeof(typename Tile::Stage)));
    const std::uint64_t column = address_of(
        reinterpret_cast<std::uint64_t>(plan_.filter) + from.offset, from.tap, plan_.tap_pitch);
    SPVOX_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      copy_async(target.at(pass * lines_per_pass, 0), column + offsets_[pass], from.exists);
  }

 private:
  static constexpr int lines_per_pass = Tile::threads / step_chunks;
  static constexpr int passes = ceil_div(Tile::cols, lines_per_pass);

  const GatherPlan& plan_;
  Swizzled lines_;
  unsigned offsets_[passes];
};

template <class Types, class Tile>
class WarpLoop {
  using Sums = WarpSums<Types, Tile>;

 public:
  /// It needs nothing beyond the plan.
  struct Arguments {
    Arguments(const Cuda& /*gpu*/, const GatherPlan& /*plan*/, const FilterShape& /*shape*/) {}
  };

  __device__ WarpLoop(const GatherPlan& plan, const Arguments& /*arguments*/) : plan_(plan) {}

  /// Adds the products of `taps`, whose neighbours are staged.
  __device__ void add(Sums& sums, int first_tap, std::uint32_t taps) const {
    auto& shared = tile_memory<typename Tile::Shared>();
    const LaneOperands operands = Multiplier<Types, Tile>::operands(shared.stages[0]);
    const CopyPlace place;
    const ChunkedWeights<Tile, Sums> weights(plan_, shared, place);
    Gatherer<Tile> gatherer(plan_, shared, first_tap, taps, place);
    const int steps = gatherer.steps();

    // Bit `i` says whether this warp's rows have an input `i` steps from now.
    unsigned wanted = 0;
    const std::uint32_t own_taps = taps_of_rows<Tile, Tile::warp_rows>(shared, Sums::first_row());
    const auto look_ahead = [&](int distance) {
      if constexpr (Tile::skips)
        wanted |= unsigned{__any_sync(all_lanes, gatherer.next_is_of(own_taps)) != 0} << distance;
    };

    SPVOX_UNROLL
    for (int stage = 0; stage < Tile::stages - 1; ++stage) {
      look_ahead(stage);
      gatherer.fetch(stage, weights);
    }
#pragma unroll 1
    for (int step = 0, stage = 0, spent = Tile::stages - 1; step < steps; ++step, wanted >>= 1) {
      look_ahead(Tile::stages - 1);
      wait_for_copies<Tile::stages - 2>();
      __syncthreads();  // `stage` has arrived, and no warp still reads `spent`
      if (Tile::skips && wanted % 2 == 0) {
        gatherer.fetch(spent, weights);
      } else {
        multiply_stage(sums, operands.shifted(stage * sizeof(typename Tile::Stage)),
                       [&] { gatherer.fetch(spent, weights); });
      }
      spent = stage;
      stage = stage + 1 == Tile::stages ? 0 : stage + 1;
    }
    wait_for_copies<0>();  // the zeros past the last step
  }

 private:
  const GatherPlan& plan_;
};

}  // namespace spvox::detail
