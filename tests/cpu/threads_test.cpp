// All that runs on several threads. It is a program of its own under ThreadSanitizer.
#include <atomic>
#include <future>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/frame_net.hpp"
#include "support/small_model.hpp"

namespace test {

TEST_SUITE("threads") {
  using spvox::Cpu;

  TEST_CASE("any number of threads gives the same bits") {
    const auto output = [](int threads) {
      const Cpu cpu{threads};
      Random random(13);
      const spvox::Tensor<float, 2, Cpu> points(cpu, {30000, 4}, random.values(120000));
      const auto voxels =
          spvox::voxelize(points, {{0.04F, 0.04F, 0.04F}, {-1, -1, -1}, {1, 1, 1}, 2, 20000});
      const spvox::Sequential net{spvox::SubMConv3d<float, Cpu>(cpu, {4, 20}),
                                  spvox::SparseConv3d<float, Cpu>(cpu, {20, 33, 3, 2, 1}),
                                  spvox::SparseMaxPool3d{}, spvox::LayerNorm<float, Cpu>(cpu, {33}),
                                  spvox::SparseConvTranspose3d<float, Cpu>(cpu, {33, 8, 3, 2})};
      const auto y = net(voxels.tensor);
      auto values = values_of(y);
      std::ranges::copy(values_of(spvox::SparseGlobalAvgPool{}(y)), std::back_inserter(values));
      return values;
    };
    const auto expected = output(1);
    for (const int threads : {2, 7}) CHECK(same_bits(output(threads), expected));
  }

  TEST_CASE("any number of threads gives the same gradients, on every instruction set") {
    const auto gradients = [&](int threads, spvox::InstructionSet set) {
      const Cpu cpu{threads, set};
      SmallModel<float, Cpu> model(cpu);
      return small_gradients(model, cpu, 1, 6000);
    };
    const auto scalar = gradients(1, spvox::InstructionSet::scalar);
    for (const auto set : spvox::supported_instruction_sets()) {
      const auto expected = gradients(1, set);
      check_each_gradient(expected, scalar, 1e-5);
      for (const int threads : {2, 7})
        CHECK(same_bits(values_of(gradients(threads, set)), values_of(expected)));
    }
  }

  TEST_CASE("threads may share a Cpu, a layer and its input") {
    const Cpu cpu{3};
    Random random(14);
    const auto input = random_input<float, 3>(random, 30, 5000, 4);
    const auto x = input.on(cpu);
    const spvox::SparseConv3d<float, Cpu> conv(cpu, {4, 8, 3, 2, 1});
    std::array<std::future<std::vector<float>>, 4> results;
    for (auto& result : results)
      result = std::async(std::launch::async, [&] { return features_of(conv(x)); });
    const auto expected = features_of(conv(input.on(Cpu{1})));
    for (auto& result : results) CHECK(same_bits(result.get(), expected));
  }

  TEST_CASE("the thread pool hands on an exception and carries on") {
    spvox::detail::ThreadPool pool(4);
    const auto fail_once = [](std::int64_t i) {
      if (i == 50) throw std::range_error("task");
    };
    CHECK_THROWS_AS(pool.run(100, fail_once), std::range_error);
    std::atomic<std::int64_t> sum = 0;
    for (int round = 0; round < 200; ++round) pool.run(100, [&](std::int64_t i) { sum += i; });
    CHECK(sum == 200 * 4950);
  }

  TEST_CASE("threads may share a model with capacities, and check one result") {
    const Cpu cpu{2};
    Random random(15);
    const auto net = frame_net(cpu, 125);
    const auto points = random_cloud(random, cpu, 20000);
    const auto overflowed = net(spvox::voxelize(points, frame_voxels(999)).tensor);
    const auto frame = [&] {
      return features_of(net(spvox::voxelize(points, frame_voxels(1000)).tensor));
    };
    std::array<std::future<std::vector<float>>, 4> results;
    for (auto& result : results) {
      result = std::async(std::launch::async, [&] {
        try {
          overflowed.coordinates().check();
        } catch (const spvox::CapacityError&) {
          return frame();
        }
        return std::vector<float>();
      });
    }
    for (auto& result : results) CHECK(same_bits(result.get(), frame()));
  }
}

}  // namespace test
