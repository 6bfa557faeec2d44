// The choices that the host makes for the kernels: tiles by timing, and shares of pairs.
#include <numeric>
#include <spvox/detail/cuda/runtime/pair_shares.hpp>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

/// A layer of 64 channels, on a GPU whose clock finds each second candidate the quickest.
struct Tuned {
  using Conv = spvox::SubMConv3d<spvox::Half, Device>;

  Random random{70};
  Device gpu = device();
  spvox::detail::GpuState& state = spvox::detail::gpu_state(gpu);
  Conv layer = random_layer<spvox::Half, Conv>(random, gpu, {16, 64});
  int timings = 0;

  Tuned() {
    state.tuner.clock = [this](const Device& /*gpu*/, const std::function<void()>& work) {
      work();
      return ++timings == 2 ? 1.0 : 2.0;
    };
  }

  auto input(int rows) {
    return random_input<spvox::Half, 3>(random, 9, rows, 16).on<spvox::Half>(gpu);
  }
};

}  // namespace

TEST_SUITE("tuning") {
  TEST_CASE_FIXTURE(Tuned, "tuning times each kind of problem once, and keeps the quickest") {
    const auto x = input(100);
    const auto expected = values_of(layer(x));
    CHECK(timings == 0);
    gpu.on_stream(nullptr).set_tuning(true);
    CHECK(same_bits(values_of(layer(x)), expected));
    const int candidates = timings;
    REQUIRE(candidates > 2);
    const auto times = state.tuner.trials().at(0).times;
    CHECK(times.front().seconds == 1);
    CHECK(std::ssize(times) == candidates);

    static_cast<void>(layer(input(110)));
    CHECK(timings == candidates);
    static_cast<void>(layer(input(200)));
    CHECK(timings == 2 * candidates);
    CHECK(state.tuner.trials().at(1).times.front().row ==
          times.at(1).row);  // a tie goes to the rules
  }

  TEST_CASE_FIXTURE(Tuned, "the winner is the kernel that runs") {
    state.tuner.clock = [&](const Device& /*gpu*/, const auto& /*work*/) { return -++timings; };
    const auto x = input(100);
    gpu.set_tuning(true);
    static_cast<void>(layer(x));
    CHECK(state.configured_kernels() == 1);
    gpu.set_tuning(false);
    static_cast<void>(layer(x));
    CHECK(state.configured_kernels() == 2);
    state.thresholds.tile = state.tuner.trials().at(0).times.front().row;
    static_cast<void>(layer(x));
    CHECK(state.configured_kernels() == 2);
  }

  TEST_CASE_FIXTURE(Tuned, "a capture times nothing") {
    const auto x = input(100);
    const auto expected = values_of(layer(x));
    gpu.set_tuning(true);
    const spvox::Graph graph(gpu, [&] { return layer(x); });
    CHECK(timings == 0);
    CHECK(same_bits(values_of(graph.result()), expected));
  }

  TEST_CASE_FIXTURE(Tuned, "timing with events leaves a residual in the output's memory alone") {
    state.tuner.clock = nullptr;
    const auto x = input(60);
    const auto pairs = layer.pairs(x.coordinates());
    const auto weight = spvox::pack_weight<spvox::Half>(layer.weight());
    const auto added = [&] {
      const auto y = layer(x).features();
      gpu.set_tuning(true);
      spvox::convolve_into(x.features(), pairs, weight, y, {.residual = y});
      gpu.set_tuning(false);
      return values_of(y);
    };
    const auto while_timing = added();
    CHECK(state.tuner.trials().size() == 1);
    CHECK(same_bits(while_timing, added()));
  }

  TEST_CASE("the shares of the weight gradient are equal, and hold each pair once") {
    using spvox::detail::PairShares;
    Random random(26);
    for (int trial = 0; trial < 200; ++trial) {
      std::vector<std::int64_t> starts{0};
      const int taps = random.between(1, 30);
      for (int tap = 0; tap < taps; ++tap)
        starts.push_back(starts.back() + random.between(0, 2) * random.between(0, 1 << tap % 14));
      const PairShares shares{starts.data(), {1 << 14}, taps, random.between(1, 600)};
      std::vector<int> ends(taps);
      std::vector<std::vector<int>> holders(taps);
      std::int64_t left = starts.back();
      for (int share = 0; share < shares.count(); ++share) {
        std::int64_t held = 0;
        shares.for_each_piece(share, [&](PairShares::Piece piece) {
          CHECK(std::exchange(ends[piece.tap], piece.end) == piece.first);
          holders[piece.tap].push_back(share);
          held += piece.end - piece.first;
        });
        CHECK(held == std::min(left, shares.size()));
        left -= held;
      }
      CHECK(left == 0);
      for (int tap = 0; tap < taps; ++tap) {
        std::vector<int> named(shares.holders(tap).count);
        std::iota(named.begin(), named.end(), shares.holders(tap).first);
        CHECK(named == holders[tap]);
      }
    }
  }
}

}  // namespace test
