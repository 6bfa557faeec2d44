// Single operations against what spconv 2.3.8 recorded.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

spvox::Extents<3> extents(const spvox::StateDict& file, const std::string& key) {
  const auto values = numbers(file, key);
  return {static_cast<int>(values.at(0)), static_cast<int>(values.at(1)),
          static_cast<int>(values.at(2))};
}

template <class T, class Layer>
spvox::SparseTensor<T, 3, Device> replay(const spvox::StateDict& file,
                                         typename Layer::Options options) {
  const Device on = device();
  const auto& tensors = file.tensors;
  options.in_channels = static_cast<int>(tensors.at("in_features").shape()[1]);
  options.out_channels = static_cast<int>(tensors.at("out_features").shape()[1]);
  options.kernel_size = extents(file, "kernel");
  options.dilation = extents(file, "dilation");
  options.bias = tensors.contains("bias");
  Layer layer(on, options);
  spvox::StateDict parameters = file;
  std::erase_if(parameters.tensors,
                [](const auto& item) { return item.first != "weight" && item.first != "bias"; });
  spvox::load_state_dict(layer, parameters, spvox::WeightLayout::spconv2);
  const auto y =
      layer({tensors.at("in_features").to<T, 2>(on), tensors.at("in_indices").to<int, 2>(on),
             extents(file, "spatial_shape"), std::stoi(file.metadata.at("batch_size"))});
  CHECK((y.shape() == extents(file, "out_spatial_shape")));
  return y;
}

/// Unlike the dense tests, these round the inputs and weights to `Half` as well.
template <class T>
constexpr double recorded_tolerance = std::is_same_v<T, float> ? 1e-6 : 1e-3;

}  // namespace

TEST_SUITE("spconv" * doctest::skip(data_folder().empty())) {
  TEST_CASE_TEMPLATE("submanifold convolutions match spconv", T, float, spvox::Half) {
    for (const std::string& name : recordings("subm_")) {
      CAPTURE(name);
      const auto file = recorded(name);
      const auto y = replay<T, spvox::SubMConv3d<T, Device>>(file, {});
      REQUIRE((y.indices().to_vector() == file.tensors.at("out_indices").values<int>()));
      CHECK(relative_error(features_of(y), file.tensors.at("out_features").values<float>()) <
            recorded_tolerance<T>);
    }
  }

  TEST_CASE_TEMPLATE("strided convolutions match spconv", T, float, spvox::Half) {
    for (const std::string& name : recordings("conv_k")) {
      CAPTURE(name);
      const auto file = recorded(name);
      const auto y = replay<T, spvox::SparseConv3d<T, Device>>(
          file, {.stride = extents(file, "stride"), .padding = extents(file, "padding")});
      const auto& indices = file.tensors.at("out_indices");
      REQUIRE((y.indices().to_vector() == sorted_by<int>(indices, indices)));
      CHECK(relative_error(features_of(y),
                           sorted_by<float>(indices, file.tensors.at("out_features"))) <
            recorded_tolerance<T>);
    }
  }

  TEST_CASE("voxels match spconv") {
    for (const std::string& name : recordings("voxelize_")) {
      CAPTURE(name);
      const auto file = recorded(name);
      const auto size = numbers(file, "voxel_size");
      const auto range = numbers(file, "range");
      const auto points =
          spvox::io::read_points(data_folder() / "scans" / file.metadata.at("source"));
      const auto voxels = spvox::voxelize(
          points.to(device()), {.voxel_size = {size[0], size[1], size[2]},
                                .range_min = {range[0], range[1], range[2]},
                                .range_max = {range[3], range[4], range[5]},
                                .max_points = std::stoi(file.metadata.at("max_points"))});
      const auto& coords = file.tensors.at("coords");
      std::vector<std::array<int, 3>> cells;
      for (const auto& index : indices_of(voxels.tensor))
        cells.push_back({index[1], index[2], index[3]});
      CHECK((voxels.tensor.shape() == extents(file, "grid_zyx")));
      REQUIRE((cells == as_rows<3>(sorted_by<int>(coords, coords))));
      CHECK((voxels.point_counts.to_vector() ==
             sorted_by<int>(coords, file.tensors.at("num_points"))));
      CHECK(relative_error(features_of(voxels.tensor),
                           sorted_by<float>(coords, file.tensors.at("mean_features"))) < 1e-7);

      if (!file.tensors.contains("point_voxel_id")) continue;
      const auto their_cells = as_rows<3>(coords.values<int>());
      std::vector<int> rows = file.tensors.at("point_voxel_id").values<int>();
      for (int& row : rows) {
        if (row >= 0)
          row = static_cast<int>(std::ranges::lower_bound(cells, their_cells[row]) - cells.begin());
      }
      CHECK((voxels.point_to_voxel.to_vector() == rows));
    }
  }
}

}  // namespace test
