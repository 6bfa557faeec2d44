#include <cmath>
#include <map>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using Cloud = spvox::Tensor<float, 2, Device>;

spvox::Voxels<3, Device> voxelize_xyz(const std::vector<float>& xyz,
                                      const spvox::VoxelOptions& options) {
  return spvox::voxelize(Cloud(device(), {std::ssize(xyz) / 3, 3}, xyz), options);
}

/// Voxelizes point by point, as the definition reads. Points have four channels.
struct PlainVoxelizer {
  spvox::VoxelOptions options;
  std::map<Index<3>, std::vector<const float*>> voxels{};
  std::vector<Index<3>> cell_of_point{};
  spvox::DroppedPoints dropped{};

  void add(int sample, const std::vector<float>& cloud) {
    const std::size_t before = voxels.size();
    for (std::size_t i = 0; i < cloud.size(); i += 4) {
      Index<3>& cell = cell_of_point.emplace_back(Index<3>{sample});
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const float low = options.range_min[axis];
        const float size = options.voxel_size[axis];
        cell[3 - axis] = static_cast<int>(std::floor((cloud[i + axis] - low) / size));
        inside &= cell[3 - axis] >= 0 &&
                  cell[3 - axis] < std::lround((options.range_max[axis] - low) / size);
      }
      if (!inside) {
        ++dropped.out_of_range;
      } else if (!voxels.contains(cell) && options.max_voxels == voxels.size() - before) {
        ++dropped.over_max_voxels;
      } else if (options.max_points == voxels[cell].size()) {
        ++dropped.over_max_points;
      } else {
        voxels[cell].push_back(&cloud[i]);
      }
    }
  }

  void check(const spvox::Voxels<3, Device>& actual) const {
    std::vector<Index<3>> indices;
    std::vector<int> counts;
    std::vector<double> means;
    std::vector<float> padded;
    for (const auto& [cell, points] : voxels) {
      indices.push_back(cell);
      counts.push_back(static_cast<int>(points.size()));
      for (const float* point : points) padded.insert(padded.end(), point, point + 4);
      padded.resize(indices.size() * options.max_points.value_or(0) * 4);
      for (int channel = 0; channel < 4; ++channel) {
        double sum = 0;
        for (const float* point : points) sum += point[channel];
        means.push_back(sum / counts.back());
      }
    }
    std::vector<int> rows;
    for (const auto& cell : cell_of_point) {
      const auto row = std::ranges::lower_bound(indices, cell) - indices.begin();
      rows.push_back(voxels.contains(cell) ? static_cast<int>(row) : -1);
    }
    REQUIRE((indices_of(actual.tensor) == indices));
    CHECK((actual.point_counts.to_vector() == counts));
    CHECK((actual.point_to_voxel.to_vector() == rows));
    CHECK(relative_error(features_of(actual.tensor), means) < 1e-7);
    CHECK(((actual.points ? actual.points->to_vector() : std::vector<float>{}) == padded));
    const auto held = features_of(actual.tensor);
    std::vector<float> at_points;
    for (const int row : rows) {
      for (int c = 0; c < 4; ++c) at_points.push_back(row < 0 ? 0 : held[4 * row + c]);
    }
    CHECK((spvox::voxels_to_points(actual.tensor, actual).to_vector() == at_points));
    CHECK(actual.dropped().out_of_range == dropped.out_of_range);
    CHECK(actual.dropped().over_max_points == dropped.over_max_points);
    CHECK(actual.dropped().over_max_voxels == dropped.over_max_voxels);
    CHECK(actual.dropped().total() == dropped.total());
  }
};

const spvox::VoxelOptions unit_cube{.voxel_size = {1, 1, 1}, .range_max = {8, 8, 8}};

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("random batches voxelize as they do point by point") {
    const Device on = device();
    for (unsigned seed = 0; seed < 24; ++seed) {
      CAPTURE(seed);
      Random random(seed);
      const float size = seed % 6 == 5 ? 0.001F : random.real(0.2F, 1.5F);  // 64-bit keys, or not
      PlainVoxelizer plain{{.voxel_size = {size, size * 1.5F, size * 0.7F},
                            .range_min = {-3, 0.3F, -2},
                            .range_max = {3, 4, 2.5F},
                            .extra_cells = {0, 2, 1}}};
      if (seed % 2 == 1) plain.options.max_points = random.between(1, 4);
      plain.options.padded_points = seed % 2 == 1;
      if (seed % 3 == 2) plain.options.max_voxels = random.between(1, 200);
      std::vector<std::vector<float>> values(random.between(1, 3));
      std::vector<Cloud> clouds;
      for (auto& cloud : values) {
        const int points = random.between(0, 3) == 0 ? 0 : random.between(1, 9000);
        for (int i = 0; i < 4 * points; ++i) cloud.push_back(random.real(-3.2F, 4.1F));
        plain.add(static_cast<int>(clouds.size()), cloud);
        clouds.emplace_back(on, spvox::Shape<2>{points, 4}, cloud);
      }
      const auto voxels = spvox::voxelize(clouds, plain.options);
      CHECK(voxels.tensor.batch_size() == std::ssize(clouds));
      plain.check(voxels);
    }
  }

  TEST_CASE("pillars, and the other order of axes") {
    using spvox::InvalidArgument;
    const Cloud points(device(), {4, 3}, {1.5F, 2.5F, 7, 3.5F, 0.5F, 1, 1.5F, 2.5F, 1, 0, 0, 9});
    spvox::VoxelOptions options{.voxel_size = {1, 1, 8}, .range_max = {4, 3, 8}};
    const auto pillars = spvox::pillarize(points, options);
    CHECK((cells_of(pillars.tensor.coordinates()) == Cells{{3, 4}, 1, {0, 0, 3, 0, 2, 1}}));
    CHECK((features_of(pillars.tensor) == std::vector<float>{3.5F, 0.5F, 1, 1.5F, 2.5F, 4}));
    CHECK((pillars.point_to_voxel.to_vector() == std::vector{1, 0, 1, -1}));
    check_error<InvalidArgument>(
        [&] { return spvox::voxels_to_points(spvox::pillarize(points, options).tensor, pillars); },
        {"voxels' coordinates"});

    options.axis_order = spvox::AxisOrder::xyz;
    CHECK((cells_of(spvox::pillarize(points, options).tensor.coordinates()) ==
           Cells{{4, 3}, 1, {0, 1, 2, 0, 3, 0}}));
    options.voxel_size[2] = 4;
    CHECK((cells_of(spvox::voxelize(points, options).tensor.coordinates()) ==
           Cells{{4, 3, 2}, 1, {0, 1, 2, 0, 0, 1, 2, 1, 0, 3, 0, 0}}));
    check_error<InvalidArgument>([&] { return spvox::pillarize(points, options); },
                                 {"spvox::pillarize", "give 2", "voxel_size of 8"});
    options.padded_points = true;
    check_error<InvalidArgument>([&] { return spvox::voxelize(points, options); }, {"max_points"});
  }

  TEST_CASE("the range test is on the cell, found by true division") {
    const auto edge = voxelize_xyz(
        {76.799995F, 0, 0},
        {.voxel_size = {0.32F, 1, 1}, .range_min = {-76.8F, 0, 0}, .range_max = {76.8F, 1, 1}});
    CHECK((edge.tensor.shape() == spvox::Extents<3>{1, 1, 480}));
    CHECK(edge.tensor.rows() == 0);
    CHECK(edge.dropped().out_of_range == 1);
    const auto inner =
        voxelize_xyz({0.65F, 0, 0}, {.voxel_size = {0.05F, 1, 1}, .range_max = {1, 1, 1}});
    CHECK((indices_of(inner.tensor) == std::vector<Index<3>>{{0, 0, 0, 12}}));
  }

  TEST_CASE("points that are not finite are dropped and counted") {
    const auto voxels = voxelize_xyz({NAN, 1, 1, 1, -INFINITY, 1, 1, 1, 1e30F, 1, 2, 3}, unit_cube);
    CHECK((indices_of(voxels.tensor) == std::vector<Index<3>>{{0, 3, 2, 1}}));
    CHECK((voxels.point_to_voxel.to_vector() == std::vector{-1, -1, -1, 0}));
    CHECK(voxels.dropped().not_finite == 2);
    CHECK(voxels.dropped().out_of_range == 1);
  }

  TEST_CASE("a vast grid costs only its points") {
    const auto voxels = voxelize_xyz({-199.995F, -199.995F, -19.995F, 199.995F, 199.995F, 19.995F},
                                     {.voxel_size = {0.01F, 0.01F, 0.01F},
                                      .range_min = {-200, -200, -20},
                                      .range_max = {200, 200, 20}});
    CHECK((indices_of(voxels.tensor) ==
           std::vector<Index<3>>{{0, 0, 0, 0}, {0, 3999, 39999, 39999}}));
    const spvox::SparseConv3d<float, Device> down(device(), {3, 1, 2, 2});
    CHECK((indices_of(down(voxels.tensor)) ==
           std::vector<Index<3>>{{0, 0, 0, 0}, {0, 1999, 19999, 19999}}));
  }

  TEST_CASE("voxels beyond a capacity are cut in key order and reported") {
    auto options = unit_cube;
    options.capacity = 4;
    const auto voxels = voxelize_xyz({4, 0, 0, 3, 0, 0, 2, 0, 0, 1, 0, 0, 0, 0, 0}, options);
    CHECK((features_of(voxels.tensor) == std::vector<float>{0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 0}));
    CHECK((voxels.point_to_voxel.to_vector() == std::vector{-1, 3, 2, 1, 0}));
    CHECK(voxels.dropped().over_max_voxels == 1);
    check_error<spvox::CapacityError>([&] { voxels.tensor.coordinates().check(); },
                                      {"spvox::voxelize", "found 5 rows", "capacity is 4"});
    const auto empty = voxelize_xyz({}, options).tensor;
    CHECK(empty.rows() == 0);
    CHECK(empty.coordinates().capacity() == 4);
  }

  TEST_CASE("voxelize rejects bad options and clouds") {
    const Device on = device();
    const auto rejects = [&](const std::vector<Cloud>& clouds, const spvox::VoxelOptions& options,
                             const std::string& part) {
      check_error<spvox::InvalidArgument>([&] { return spvox::voxelize(clouds, options); },
                                          {"spvox::voxelize", part});
    };
    const Cloud xyz(on, {0, 3});
    rejects({}, unit_cube, "no clouds");
    rejects({Cloud(on, {0, 2})}, unit_cube, "[0, 2]");
    rejects({xyz, Cloud(on, {0, 4})}, unit_cube, "cloud 1 has 4 channels");
    rejects({xyz}, {.voxel_size = {1, 0, 1}, .range_max = {1, 1, 1}}, "voxel_size");
    rejects({xyz}, {.voxel_size = {1, 1, 1}, .range_max = {1, -1, 1}}, "axis y");
    rejects({xyz}, {.voxel_size = {1, 1, 1}, .range_max = {1, 1, NAN}}, "axis z");
    rejects({xyz}, {.voxel_size = {1, 1, 1}, .range_max = {1e9F, 1, 1}}, "axis x");
    rejects({xyz}, {{1, 1, 1}, {}, {1, 1, 1}, 0}, "max_points");
    rejects({xyz}, {{1, 1, 1}, {}, {1, 1, 1}, 1, -1}, "max_voxels");
    rejects({xyz}, {{1, 1, 1}, {}, {1, 1, 1}, 1, 1, {0, 0, -1}}, "extra_cells");
    rejects({xyz}, {{1, 1, 1}, {}, {1, 1, 1}, 1, 1, {}, 0}, "capacity");
  }
}

}  // namespace test
