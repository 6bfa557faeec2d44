// Each way in which a GPU finds cells and pairs gives what the CPU does.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

enum class Way : std::uint8_t { flat_map, two_level_map, sort };
constexpr Way every_way[] = {Way::flat_map, Way::two_level_map, Way::sort};

Device device_for(Way way) {
  const Device gpu = device();
  auto& thresholds = spvox::detail::gpu_state(gpu).thresholds;
  thresholds.two_level_map_cells = 1 << 30;
  thresholds.flat_map_cells = way == Way::flat_map ? 1 << 30 : 0;
  thresholds.merged_segments = 2;
  if (way == Way::sort) gpu.set_pair_method(spvox::PairMethod::sort);
  return gpu;
}

template <int Dim>
bool has_map(const spvox::Coordinates<Dim, Device>& cells) {
  return spvox::detail::untyped(cells)->map != nullptr;
}

template <int Dim, class On>
std::pair<Cells, std::vector<int>> listed(const spvox::IndicePairs<Dim, On>& pairs) {
  return {cells_of(pairs.output()), pairs.neighbors().slice(0, pairs.output().rows()).to_vector()};
}

/// Long lines, so that columns straddle words. A capacity may overflow, and more pairs follow it.
template <int Dim>
void check_random_geometry(unsigned seed) {
  Random random(seed);
  spvox::Extents<Dim> shape;
  spvox::StridedPairOptions<Dim> strided;
  spvox::SubmanifoldPairOptions<Dim> centred;
  for (int axis = 0; axis < Dim; ++axis) {
    const bool last = axis == Dim - 1;
    shape[axis] = last ? random.between(60, 200) : random.between(5, 9);
    strided.kernel_size[axis] = random.between(1, last ? 12 : 3);
    strided.stride[axis] = random.between(1, 3);
    strided.padding[axis] = random.between(0, last ? 40 : 2);
    strided.dilation[axis] = random.between(1, last ? 4 : 2);
    centred.kernel_size[axis] = 2 * random.between(0, last ? 4 : 1) + 1;
    centred.dilation[axis] = random.between(1, last ? 5 : 2);
  }
  if (seed % 2 == 0) strided.capacity = random.between(20, 300);
  const Cells cells = random.cells(to_vector(shape), 2, Dim == 1 ? 50 : 150);
  const auto all_pairs = [&](const auto& on) {
    const auto input = coordinates_on<Dim>(on, cells);
    const auto down = spvox::strided_pairs(input, strided);
    return std::vector{listed(spvox::submanifold_pairs(input, centred)), listed(down),
                       listed(spvox::submanifold_pairs(down.output(), centred)),
                       listed(spvox::transposed_pairs(
                           input, spvox::TransposedPairOptions<Dim>{2, strided.stride}))};
  };
  const auto expected = all_pairs(spvox::Cpu{1});
  for (const Way way : every_way) {
    INFO("dimensions ", Dim, ", seed ", seed, ", way ", static_cast<int>(way));
    const Device gpu = device_for(way);
    CHECK(has_map(coordinates_on<Dim>(gpu, cells)) == (way != Way::sort));
    CHECK((all_pairs(gpu) == expected));
  }
}

/// The cells after each layer of a model, and its output.
template <class Model, class Sparse>
std::pair<std::vector<Cells>, std::vector<double>> observed(const Model& model, const Sparse& x) {
  std::vector<Cells> cells;
  const auto y = model(x, [&](const auto&, const auto&, const auto&, const auto& out) {
    cells.push_back(cells_of(out.coordinates()));
  });
  return {cells, values_of(y)};
}

}  // namespace

TEST_SUITE("pair_methods") {
  TEST_CASE("bitmaps and sorts give the CPU's pairs on random geometries") {
    for (unsigned seed = 0; seed < 6; ++seed) {
      check_random_geometry<1>(seed);
      check_random_geometry<2>(seed);
      check_random_geometry<3>(seed);
      check_random_geometry<4>(seed);
    }
  }

  // More chunks than one round of the scan takes, more outputs than one block sorts, and more
  // segments than are merged.
  TEST_CASE("bitmaps and sorts agree on a large grid") {
    Random random(60);
    const auto input = random_input<float, 3>(random, {20, 900, 1000}, 450, 1);
    const auto run = [&]<class On>(const On& on) {
      const auto y = unit_layer<spvox::SparseConv3d<float, On>>(on, {1, 1, 3, 1, 1})(input.on(on));
      return std::pair(indices_of(y), features_of(y));
    };
    const auto expected = run(spvox::Cpu{1});
    REQUIRE(expected.first.size() > 11 * 1024);
    for (const Way way : every_way) CHECK((run(device_for(way)) == expected));
  }

  TEST_CASE("the size of the grid for each row picks the method") {
    const Device gpu = device();
    const auto mapped = [&](int side) {
      return has_map(coordinates_on<3>(gpu, {{1, side, side}, 1, {0, 0, 0, 0}}));
    };
    CHECK(mapped(181));
    CHECK_FALSE(mapped(182));
    gpu.on_stream(nullptr).set_pair_method(spvox::PairMethod::sort);
    CHECK(gpu.pair_method() == spvox::PairMethod::sort);
    CHECK_FALSE(mapped(1));
  }

  TEST_CASE("bitmaps and sorts name the same bad row") {
    for (const Way way : every_way) {
      const auto check_rows = [&](const std::vector<int>& indices, const std::string& words) {
        check_error<spvox::InvalidArgument>(
            [&] { return coordinates_on<1>(device_for(way), {{99}, 1, indices}); }, {words});
      };
      check_rows({0, 70, 0, 5, 0, 9, 0, 5, 0, 70, 0, 5}, "rows 1 and 3 are both at");
      check_rows({0, 70, 0, 99, 0, 70}, "row 1 has x = 99");
    }
  }

  TEST_CASE("bitmaps and sorts give the CPU's voxels") {
    Random random(61);
    std::vector<float> values = random.values(4 * 1500);
    values[4 * 7] = std::numeric_limits<float>::quiet_NaN();
    for (const std::optional<int> capacity : {std::optional<int>(), {100}, {2000}}) {
      const spvox::VoxelOptions options{.voxel_size = {0.3F, 0.3F, 0.3F},
                                        .range_min = {-0.9F, -0.9F, -0.9F},
                                        .range_max = {30, 0.9F, 0.9F},
                                        .max_points = 3,
                                        .capacity = capacity,
                                        .padded_points = true};
      const auto voxelize = [&](const auto& on) {
        const auto points = tensor_on<float, 2>(on, {1500, 4}, values);
        return spvox::voxelize({points.slice(0, 1000), points.slice(1000, 1500)}, options);
      };
      const auto contents = [](const auto& voxels) {
        const auto dropped = voxels.dropped();
        return std::tuple(indices_of(voxels.tensor), features_of(voxels.tensor),
                          voxels.point_counts.slice(0, voxels.tensor.rows()).to_vector(),
                          voxels.point_to_voxel.to_vector(), values_of(voxels.points),
                          dropped.not_finite, dropped.out_of_range, dropped.over_max_points,
                          dropped.over_max_voxels);
      };
      const auto expected = contents(voxelize(spvox::Cpu{1}));
      for (const Way way : every_way) {
        const auto voxels = voxelize(device_for(way));
        CHECK(has_map(voxels.tensor.coordinates()) == (way != Way::sort));
        CHECK((contents(voxels) == expected));
      }
    }
  }

  TEST_CASE("a model's pairs, built together, are those of its layers, after an overflow too") {
    Random random(62);
    const auto input = random_input<float, 3>(random, 32, 200, 2);
    for (const auto& capacities : {std::vector<int>{}, {300, 300, 300, 300}, {300, 40, 300, 3}}) {
      const spvox::SpUNetOptions options{2, 2,         4, std::vector(8, 4), std::vector(8, 1),
                                         0, capacities};
      const spvox::Cpu cpu{1};
      const auto expected = observed(spvox::SpUNet<float, spvox::Cpu>(cpu, options), input.on(cpu));
      for (const Way way : every_way) {
        const Device gpu = device_for(way);
        const auto actual = observed(spvox::SpUNet<float, Device>(gpu, options), input.on(gpu));
        CHECK((actual.first == expected.first));
        CHECK(relative_error(actual.second, expected.second) < 1e-5);
      }
    }
  }

  TEST_CASE("a model keeps the pairs that its input has, and builds the rest before it runs") {
    const Device gpu = device();
    Random random(63);
    const auto x = random_input<float, 3>(random, 16, 100, 2).on(gpu);
    const spvox::StridedPairOptions<3> halve{2, 2};
    const auto half = spvox::strided_pairs(x.coordinates(), halve).output();
    const auto has_quarter = [&] {
      const auto window = spvox::detail::regular_geometry("", halve).window;
      return spvox::detail::untyped(half)->cache->find({window}, gpu).has_value();
    };
    CHECK_FALSE(has_quarter());
    const spvox::SpUNet<float, Device> model(gpu, {2, 2, 4, {4, 4, 4, 4}, {1, 1, 1, 1}});
    int on_half = 0;
    static_cast<void>(model(x, [&](const auto&, const auto&, const auto&, const auto& out) {
      CHECK(has_quarter());
      on_half += out.coordinates().same_as(half);
    }));
    CHECK(on_half == 7);
  }
}

}  // namespace test
