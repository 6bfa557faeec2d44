#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("ops") {
  TEST_CASE("no rows pass through every operation, and keep their batch") {
    using spvox::DenseLayout;
    const Device on = device();
    const auto check_empty = [](const spvox::SparseTensor<float, 3, Device>& y) {
      CHECK(y.to(spvox::Cpu{1}).rows() == 0);
      CHECK(y.batch_size() == 3);
      for (const auto layout : {DenseLayout::channels_first, DenseLayout::channels_last}) {
        const auto map = values_of(y.dense(layout));
        CHECK(std::ranges::count(map, 0.0) == std::ssize(map));
      }
    };
    const auto none = Input<>{4, {}, {}, 4, 3}.on(on);
    check_empty(spvox::merge_duplicates(none.features(), none.indices(), none.shape(), 3,
                                        spvox::Merge::mean));
    check_empty(spvox::from_dense(none.dense(), DenseLayout::channels_first));

    // With a capacity, kernels are launched and find no rows.
    for (const auto& x : {none, spvox::add_union(none, none, 9)}) {
      const auto coarse = spvox::SparseConv3d<float, Device>(on, {4, 4, 2, 2})(x);
      check_empty(coarse);
      check_empty(
          spvox::SparseInverseConv3d<float, Device>(on, {4, 2, 2})(coarse, x.coordinates()));
      check_empty(spvox::SparseConvTranspose3d<float, Device>(on, {4, 2})(x));
      for (const int groups : {1, 2, 4}) {
        check_empty(spvox::SubMConv3d<float, Device>(on, {4, 4, 3, 1, groups})(x));
      }
      check_empty(spvox::Linear<float, Device>(on, {4, 2})(x));
      check_empty(spvox::BatchNorm1d<float, Device>(on, {4})(x));
      check_empty(spvox::LayerNorm<float, Device>(on, {4})(x));
      check_empty(spvox::Sigmoid{}(spvox::ReLU{}(x)));
      check_empty(spvox::SparseAvgPool3d{}(spvox::SparseMaxPool3d{}(x)));
      check_empty(spvox::concatenate(x, spvox::add(x, x)));
      check_empty(spvox::add_union(x, x));
      check_empty(
          spvox::prune(x, spvox::Tensor<float, 1, Device>::zeros(on, {x.features().extent(0)})));
      check_empty(spvox::softmax(spvox::multiply(x, spvox::dropout(x, 0.5, 1))));
      check_empty(spvox::slice_channels(spvox::GroupNorm<float, Device>(on, {4, 2})(x), 1, 3));
      check_empty(spvox::pad_grid(spvox::subdivide(spvox::unpool(coarse, x.coordinates())), 16));
      const auto floored = spvox::MinkowskiConv3d<float, Device>(on, {4, 4, 3, 2})(x);
      check_empty(spvox::MinkowskiConvTranspose3d<float, Device>(on, {4, 2, 2, 2})(floored));
      CHECK(spvox::collapse(x, 0, spvox::Merge::max).rows() == 0);

      const std::vector<double> zeros(12);
      CHECK((values_of(spvox::SparseGlobalMaxPool{}(x)) == zeros));
      CHECK((values_of(spvox::SparseGlobalAvgPool{}(x)) == zeros));
      CHECK((values_of(spvox::features_at(x, spvox::Tensor<int, 2, Device>::zeros(on, {3, 4}))) ==
             zeros));
      CHECK((values_of(spvox::interpolate(x, spvox::Tensor<float, 2, Device>::zeros(on, {3, 4}))) ==
             zeros));
      CHECK(spvox::features_at(x, none.indices()).size() == 0);
      CHECK(spvox::gather_rows(x, spvox::Tensor<std::int64_t, 1, Device>(on, {0})).size() == 0);
    }

    const spvox::Tensor<float, 2, Device> no_points(on, {0, 4});
    const auto pillars = spvox::pillarize(
        no_points,
        {.voxel_size = {1, 1, 4}, .range_max = {4, 4, 4}, .max_points = 2, .padded_points = true});
    CHECK((pillars.points && pillars.points->shape() == spvox::Shape<3>{0, 2, 4}));
    CHECK(spvox::splat<3>(no_points, no_points).rows() == 0);
    CHECK(spvox::voxels_to_points(pillars.tensor, pillars).size() == 0);
    CHECK(spvox::corner_pool(no_points.reshape<4>({0, 1, 2, 2}), spvox::CornerSide::top).size() ==
          0);
  }
}

}  // namespace test
