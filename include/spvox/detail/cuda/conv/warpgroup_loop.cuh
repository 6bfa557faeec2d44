// The main loop of the convolution on sm_90a, where warpgroups multiply straight from the stages.
//
// Products run by themselves. So the threads that start them also gather, and no warp is set apart
// for that: one step's products are always in flight while the last one's stage is filled again.
#pragma once

#include <cstdint>

#include "spvox/detail/cuda/conv/gather.cuh"
#include "spvox/detail/cuda/conv/hopper.cuh"
#include "spvox/detail/cuda/conv/weight_boxes.cuh"

namespace spvox::detail {

template <class Types, class Tile>
class WarpgroupLoop {
  using Sums = WarpSums<Types, Tile>;
  static_assert(4 * Sums::run == WeightBoxes::span);

 public:
  struct Arguments : WeightBoxes {
    Arguments(const Cuda& gpu, const GatherPlan& plan, const FilterShape& shape)
        : WeightBoxes(gpu, plan, shape, Tile::cols) {}
  };

  /// A barrier of the block must follow.
  __device__ WarpgroupLoop(const GatherPlan& plan, const Arguments& boxes)
      : plan_(plan), boxes_(boxes) {
    if (thread_id() >= Tile::stages) return;
    shared().weights_arrived[thread_id()].initialize(halves);
    publish_writes();
  }

  /// Adds the products of `taps`, whose neighbours are staged.
  __device__ void add(Sums& sums, int first_tap, std::uint32_t taps) {
    Gatherer<Tile> gatherer(plan_, shared(), first_tap, taps, CopyPlace());
    const int steps = gatherer.steps();

    // Byte `i` has the chunks in which this warpgroup's rows have an input, `i` steps from now.
    unsigned wanted = 0;
    const int first_row = warpgroup_id() * warpgroup_rows;
    const std::uint32_t own_taps = taps_of_rows<Tile, warpgroup_rows>(shared(), first_row);
    const auto fetch_ahead = [&](int step, int distance, int stage) {
      if (step + distance >= steps) return commit_copies();
      wanted |= __ballot_sync(all_lanes, gatherer.next_is_of(own_taps)) % 256 << 8 * distance;
      gatherer.fetch(stage, *this);
    };

    SPVOX_UNROLL
    for (int stage = 0; stage < Tile::stages - 1; ++stage) fetch_ahead(0, stage, stage);
#pragma unroll 1
    for (int step = 0, stage = 0, spent = Tile::stages - 1; step < steps; ++step, wanted >>= 8) {
      wait_for_copies<Tile::stages - 2>();
      publish_writes();
      shared().weights_arrived[stage].wait(phases_ >> stage & 1);
      phases_ ^= 1U << stage;
      __syncthreads();  // `stage` has arrived
      multiply(sums, shared().stages[stage], first_row, wanted);
      __syncthreads();  // no warpgroup still reads `spent`
      fetch_ahead(step, Tile::stages - 1, spent);
      spent = stage;
      stage = stage + 1 == Tile::stages ? 0 : stage + 1;
    }
    wait_for_products<0>(sums.of_warpgroup());
  }

  /// For the gatherer. In each of two warps, the thread at the start of one half copies its box.
  __device__ void fetch(int stage, TapPlace from) const {
    const int half = warp_id();
    if (half >= halves || lane_id() != half * half_chunks) return;
    boxes_.copy(weights_of(shared().stages[stage], half), from,
                plan_.group_start() + Tile::first_channel(), Tile::cols,
                shared().weights_arrived[stage]);
  }

 private:
  static constexpr int halves = 2;
  static constexpr int half_chunks = step_chunks / halves;

  __device__ static typename Tile::Shared& shared() { return tile_memory<typename Tile::Shared>(); }

  __device__ static SharedAddress weights_of(const typename Tile::Stage& stage, int half) {
    return shared_address(stage.weights) + half * Tile::cols * WeightBoxes::box_line_bytes;
  }

  /// Starts the products of the halves that have inputs, and waits for those of the step before.
  /// Each case commits its own group, since ptxas ends a group at every branch.
  __device__ static void multiply(Sums& sums, const typename Tile::Stage& stage, int first_row,
                                  unsigned wanted_chunks) {
    const bool first = (wanted_chunks & 1) != 0;
    const bool second = (wanted_chunks >> half_chunks & 1) != 0;
    if (first && second) {
      multiply_halves<halves>(sums, stage, first_row, 0);
    } else if (first || second) {
      multiply_halves<1>(sums, stage, first_row, first ? 0 : 1);
    } else {
      wait_for_products<0>(sums.of_warpgroup());
    }
  }

  template <int Count>
  __device__ static void multiply_halves(Sums& sums, const typename Tile::Stage& stage,
                                         int first_row, int first_half) {
    constexpr int turn_chunks = warpgroup_depth * WeightBoxes::value_bytes / chunk_bytes;
    constexpr int box_chunks = Tile::cols * half_chunks;
    const auto inputs =
        matrix_at<line_bytes>(shared_address(stage.inputs[first_row] + first_half * half_chunks));
    const auto weights = matrix_at<WeightBoxes::box_line_bytes>(weights_of(stage, first_half));
    begin_products(sums.of_warpgroup());
    SPVOX_UNROLL
    for (int chunk = 0; chunk < Count * half_chunks; chunk += turn_chunks) {
      wgmma<typename Types::Input, false>(
          sums.of_warpgroup(), inputs + chunk,
          weights + (chunk / half_chunks * box_chunks + chunk % half_chunks));
    }
    commit_products();
    wait_for_products<1>(sums.of_warpgroup());
  }

  const GatherPlan& plan_;
  const WeightBoxes& boxes_;
  unsigned phases_ = 0;  // of each stage's barrier
};

}  // namespace spvox::detail
