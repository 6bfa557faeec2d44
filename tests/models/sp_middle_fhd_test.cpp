#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

template <class T>
void check_recorded_scan(const std::string& scan, double tolerance) {
  const Device on = device();
  spvox::SpMiddleFHD<T, Device> model(on);
  spvox::load_state_dict(model, recorded("spmiddlefhd_state_dict"), spvox::WeightLayout::spconv2);
  const auto points = spvox::io::read_points(data_folder() / "scans" / (scan + ".bin"));
  const auto x = spvox::voxelize(points.to(on), model.kitti_voxels()).tensor;

  std::vector<float> pairs;
  const auto y =
      model(x.template cast<T>(), [&](const auto&, const auto& conv, const auto& in, const auto&) {
        pairs.push_back(static_cast<float>(conv.pairs(in.coordinates()).count()));
      });
  const auto file = recorded("spmiddlefhd_" + scan);
  const auto& indices = file.tensors.at("out_indices");
  CHECK((pairs == numbers(file, "layer_pairs")));
  REQUIRE((y.indices().to_vector() == sorted_by<int>(indices, indices)));
  CHECK(relative_error(features_of(y), sorted_by<float>(indices, file.tensors.at("out_features"))) <
        tolerance);
}

}  // namespace

TEST_SUITE("spconv_model" * doctest::skip(data_folder().empty())) {
  TEST_CASE("SpMiddleFHD matches spconv on a scan") {
    check_recorded_scan<float>("kitti_000008_fov", 1e-5);
    check_recorded_scan<spvox::Half>("kitti_000008_fov", 4e-3);
  }
}

TEST_SUITE("spconv_full_scan" * doctest::skip(data_folder().empty())) {
  TEST_CASE("SpMiddleFHD matches spconv on a whole sweep") {
    check_recorded_scan<float>("kitti_000000", 1e-5);
    check_recorded_scan<spvox::Half>("kitti_000000", 4e-3);
  }
}

TEST_SUITE("nn") {
  using Model = spvox::SpMiddleFHD<float, Device>;

  TEST_CASE("SpMiddleFHD moves between devices and folds depth into channels") {
    const Device on = device();
    const spvox::Cpu cpu{1};
    Random random(11);
    const spvox::Extents<3> shape{41, 16, 8};
    const auto input = random_input<float, 3>(random, shape, 30, 4, 2);
    Model model(on, {.shape = shape});
    spvox::load_state_dict(model,
                           spvox::state_dict(Model(on, {.seed = 1}), spvox::WeightLayout::spconv1),
                           spvox::WeightLayout::spconv1);
    const auto y = model.to(cpu)(input.on(cpu));
    const auto view = spvox::birds_eye_view(model(input.on(on))).to(cpu);
    REQUIRE((view.shape() == spvox::Shape<4>{2, 128, 2, 1}));
    std::vector<float> gathered;
    for (const auto& index : indices_of(y)) {
      for (int c = 0; c < 64; ++c)
        gathered.push_back(view(index[0], 2 * c + index[1], index[2], index[3]));
    }
    CHECK(std::ranges::max(gathered) > 0);
    CHECK(relative_error(gathered, features_of(y)) < 1e-5);
    check_error<spvox::InvalidArgument>(
        [&] { return model(Input<>{{40, 16, 8}, {}, {}, 4}.on(on)); },
        {"[40, 16, 8]", "[41, 16, 8]", "extra_cells"});
  }
}

}  // namespace test
