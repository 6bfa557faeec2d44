// Voxelizing where one voxel has very many points, or a batch very many clouds.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("ops") {
  TEST_CASE("a crowded voxel has the mean of its first points, wherever it lies among the others") {
    const std::vector counts{3, 20000, 255, 256, 511, 1, 1030};
    constexpr int channels = 5;
    std::vector<float> values;
    for (int n = 0; n < counts[1]; ++n) {
      for (int x = 0; x < std::ssize(counts); ++x) {
        if (n < counts[x])
          values.insert(values.end(), {static_cast<float>(x), 0, 0, 1, static_cast<float>(n)});
      }
    }
    const auto points =
        tensor_on<float, 2>(device(), {std::ssize(values) / channels, channels}, values);
    for (const auto most : {std::optional<int>(), std::optional(256), std::optional(700)}) {
      const auto voxels = spvox::voxelize(
          points, {.voxel_size = {1, 1, 1}, .range_max = {8, 1, 1}, .max_points = most});
      std::vector<int> kept;
      std::vector<float> means;
      for (int x = 0; x < std::ssize(counts); ++x) {
        kept.push_back(std::min(counts[x], most.value_or(counts[x])));
        means.insert(means.end(),
                     {static_cast<float>(x), 0, 0, 1, static_cast<float>(kept[x] - 1) / 2});
      }
      CHECK((voxels.point_counts.to_vector() == kept));
      CHECK((voxels.tensor.features().to_vector() == means));
    }
  }

  TEST_CASE("a batch may have hundreds of clouds, and runs of empty ones") {
    const Device on = device();
    std::vector<spvox::Tensor<float, 2, Device>> clouds;
    std::vector<int> indices;
    for (int sample = 0; sample < 400; ++sample) {
      const int count = sample >= 120 && sample < 260 ? 0 : sample % 4;
      std::vector<float> values;
      for (int x = 0; x < count; ++x) {
        values.insert(values.end(), {static_cast<float>(x), static_cast<float>(sample), 0});
        if (x < 2) indices.insert(indices.end(), {sample, 0, sample, x});
      }
      clouds.push_back(tensor_on<float, 2>(on, {count, 3}, values));
    }
    const auto voxels = spvox::voxelize(
        clouds, {.voxel_size = {1, 1, 1}, .range_max = {4, 400, 1}, .max_voxels = 2});
    CHECK(voxels.tensor.batch_size() == 400);
    CHECK((voxels.tensor.indices().to_vector() == indices));
  }
}

}  // namespace test
