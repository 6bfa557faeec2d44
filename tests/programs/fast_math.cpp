// Built with -ffast-math, which turns divisions into products and assumes that NaN never occurs.
#include <bit>

#include "support/device.hpp"

TEST_CASE("fast-math moves no point to another voxel") {
  const volatile float size = 0.05F;  // read anew for each division, so that each one is real
  std::vector<float> values{std::bit_cast<float>(0x7fc00000U), 0, 0};
  std::vector<int> expected{-1};
  for (int cell = 1; cell < 1400; ++cell) {
    const auto edge = std::bit_cast<std::int32_t>(static_cast<float>(cell * 0.05));
    for (int ulps = -2; ulps <= 2; ++ulps) {
      const auto x = std::bit_cast<float>(edge + ulps);
      values.insert(values.end(), {x, 0, 0});
      expected.push_back(static_cast<int>(x / size));
    }
  }
  const spvox::Tensor<float, 2, spvox::Cpu> points(spvox::Cpu{1}, {std::ssize(expected), 3},
                                                   values);
  const auto voxels =
      spvox::voxelize(points, {.voxel_size = {0.05F, 1, 1}, .range_max = {70.4F, 1, 1}});
  std::vector<int> cells = voxels.point_to_voxel.to_vector();
  for (int& row : cells) row = row < 0 ? row : voxels.tensor.indices()(row, 3);
  CHECK((cells == expected));
  CHECK(voxels.dropped().not_finite == 1);
}
