// Single operations and their gradients against what spconv 2.3.8 recorded.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

template <int Dim = 3>
spvox::Extents<Dim> extents(const spvox::StateDict& file, const std::string& key) {
  const auto values = numbers(file, key);
  return to_extents<Dim>({values.begin(), values.end()});
}

template <class T, int Dim = 3>
spvox::SparseTensor<T, Dim, Device> recorded_input(const spvox::StateDict& file) {
  const Device on = device();
  return {file.tensors.at("in_features").to<T, 2>(on), file.tensors.at("in_indices").to<int, 2>(on),
          extents<Dim>(file, "spatial_shape"), std::stoi(file.metadata.at("batch_size"))};
}

template <int Dim, class Options>
Options recorded_geometry(const spvox::StateDict& file) {
  Options options;
  options.kernel_size = extents<Dim>(file, "kernel");
  if constexpr (requires { options.dilation; }) options.dilation = extents<Dim>(file, "dilation");
  if constexpr (requires { options.stride; }) {
    options.stride = extents<Dim>(file, "stride");
    options.padding = extents<Dim>(file, "padding");
  }
  return options;
}

template <template <int> class Options, class T, int Dim = 3>
auto recorded_layer(const spvox::StateDict& file, const std::string& key = "weight") {
  spvox::StateDict parameters{{{"weight", file.tensors.at(key)}}};
  auto options = recorded_geometry<Dim, Options<Dim>>(file);
  options.in_channels = static_cast<int>(file.tensors.at(key).shape().back());
  options.out_channels = static_cast<int>(file.tensors.at(key).shape().front());
  options.bias = file.tensors.contains("bias");
  if (options.bias) parameters.tensors.insert(*file.tensors.find("bias"));
  spvox::Convolution<Options, T, Dim, Device> layer(device(), options);
  spvox::load_state_dict(layer, parameters, spvox::WeightLayout::spconv2);
  return layer;
}

/// Unlike the dense tests, these round the inputs and weights to `Half` as well.
template <class T>
constexpr double recorded_tolerance = std::is_same_v<T, float> ? 1e-6 : 1e-3;

/// spconv's rows are in the input's order where ours are, and otherwise in none.
template <class T, int Dim>
void check_output(const spvox::StateDict& file, const spvox::SparseTensor<T, Dim, Device>& y,
                  bool sorted, const std::string& stage = "out",
                  const std::string& features = "_features") {
  const auto& indices = file.tensors.at(stage + "_indices");
  const auto& values = file.tensors.at(stage + features);
  CHECK((y.shape() == extents<Dim>(file, stage + "_spatial_shape")));
  REQUIRE((y.indices().to_vector() ==
           (sorted ? sorted_by<int>(indices, indices) : indices.template values<int>())));
  CHECK(relative_error(values_of(y), sorted ? sorted_by<float>(indices, values)
                                            : values.template values<float>()) <
        recorded_tolerance<T>);
}

/// spconv's gradient of an output whose rows are sorted here, or in the input's order.
template <class T>
spvox::Tensor<T, 2, Device> recorded_gradient(const spvox::StateDict& file, bool sorted) {
  const auto& values = file.tensors.at("grad_out");
  return tensor_on<T, 2>(
      device(), {values.shape()[0], values.shape()[1]},
      sorted ? sorted_by<float>(file.tensors.at("out_indices"), values) : values.values<float>());
}

template <class T, class Values>
void check_gradient(const spvox::StateDict& file, const std::string& key, const Values& actual) {
  CAPTURE(key);
  const auto found = file.tensors.find(key);
  const auto expected =
      found == file.tensors.end() ? std::vector<float>{} : found->second.values<float>();
  CHECK(relative_error(values_of(actual), expected) < recorded_tolerance<T>);
}

template <template <int> class Options, class T, int Dim>
void check_convolutions(const std::string& prefix) {
  for (const std::string& name : recordings(prefix)) {
    CAPTURE(name);
    const auto file = recorded(name);
    const bool sorted = !prefix.starts_with("subm");
    const auto layer = recorded_layer<Options, T, Dim>(file);
    const auto x = recorded_input<T, Dim>(file);
    check_output(file, layer(x), sorted);
    const auto gradients = spvox::backward(layer, x, recorded_gradient<T>(file, sorted));
    check_gradient<T>(file, "grad_in", gradients.input);
    check_gradient<T>(file, name == "subm_k1" ? "grad_weight_krsc" : "grad_weight",
                      gradients.weight);
    check_gradient<T>(file, "grad_bias", gradients.bias);
  }
}

}  // namespace

TEST_SUITE("spconv" * doctest::skip(data_folder().empty())) {
  TEST_CASE_TEMPLATE("convolutions match spconv", T, float, spvox::Half) {
    check_convolutions<spvox::SubMConvOptions, T, 2>("subm2d_");
    check_convolutions<spvox::SubMConvOptions, T, 3>("subm_");
    check_convolutions<spvox::SubMConvOptions, T, 4>("subm4d_");
    check_convolutions<spvox::SparseConvOptions, T, 2>("conv2d_");
    check_convolutions<spvox::SparseConvOptions, T, 3>("conv_k");
    check_convolutions<spvox::SparseConvTransposeOptions, T, 3>("transposed_");
  }

  TEST_CASE_TEMPLATE("inverse convolutions match spconv", T, float, spvox::Half) {
    for (const std::string& name : recordings("conv_inverse_")) {
      CAPTURE(name);
      const auto file = recorded(name);
      const auto x = recorded_input<T>(file);
      const auto down = recorded_layer<spvox::SparseConvOptions, T>(file);
      const auto middle = down(x);
      check_output(file, middle, true, "mid");
      const auto up = recorded_layer<spvox::SparseInverseConvOptions, T>(file, "inverse_weight");
      check_output(file, up(middle, x.coordinates()), false);

      const auto upper =
          spvox::backward(up, middle, x.coordinates(), recorded_gradient<T>(file, false));
      check_gradient<T>(file, "grad_inverse_weight", upper.weight);
      const auto between = values_of(upper.input);
      CHECK(relative_error(between, sorted_by<float>(file.tensors.at("mid_indices"),
                                                     file.tensors.at("grad_mid"))) <
            recorded_tolerance<T>);
      const auto lower =
          spvox::backward(down, x, tensor_on<T, 2>(device(), middle.features().shape(), between));
      check_gradient<T>(file, "grad_in", lower.input);
      check_gradient<T>(file, "grad_weight", lower.weight);
    }
  }

  TEST_CASE_TEMPLATE("max pooling matches spconv when it clamps at zero", T, float, spvox::Half) {
    for (const std::string& name : recordings("maxpool_")) {
      CAPTURE(name);
      const auto file = recorded(name);
      const auto x = recorded_input<T>(file);
      auto options = recorded_geometry<3, spvox::SparseMaxPoolOptions<3>>(file);
      check_output(file, spvox::SparseMaxPool3d(options)(x), true, "out",
                   name.ends_with("signed") ? "_features_true_max" : "_features");
      options.clamp_at_zero = true;
      check_output(file, spvox::SparseMaxPool3d(options)(x), true);
      if (!std::is_same_v<T, float>) continue;  // rounding makes ties, which move a gradient
      const auto gradient = recorded_gradient<T>(file, true);
      check_gradient<T>(file, "grad_in",
                        spvox::backward(spvox::SparseMaxPool3d(options), x, gradient));
      options.clamp_at_zero = false;
      check_gradient<T>(file, name.ends_with("signed") ? "grad_in_true_max" : "grad_in",
                        spvox::backward(spvox::SparseMaxPool3d(options), x, gradient));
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
