#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("nn") {
  TEST_CASE("pooling sees only active inputs") {
    const Device on = device();
    const auto x =
        Input<>{4, {{0, 0, 0, 0}, {0, 0, 1, 1}, {0, 2, 2, 2}, {0, 3, 3, 3}}, {-3, -1, NAN, 5}}.on(
            on);
    const auto largest = features_of(spvox::SparseMaxPool3d{}(x));
    CHECK(largest[0] == -1);
    CHECK(std::isnan(largest[1]));
    CHECK(features_of(spvox::SparseMaxPool3d{{.clamp_at_zero = true}}(x))[0] == 0);
    CHECK(features_of(spvox::SparseAvgPool3d{}(x))[0] == -2);
    CHECK((spvox::SparseAvgPool3d{{.kernel_size = {1, 2, 4}}}(x).shape() ==
           spvox::Extents<3>{4, 2, 1}));
    CHECK(spvox::SparseMaxPool3d{}(x).coordinates().same_as(
        spvox::SparseConv3d<float, Device>(on, {1, 1, 2, 2})(x).coordinates()));
  }

  TEST_CASE("pooling keeps samples apart on a vast grid") {
    const Input<2> input{65536, {{31, 5, 5}, {0, 5, 5}, {1, 5, 5}}, {3, 1, 2}, 1, 32};
    const auto y = spvox::SparseMaxPool2d{}(input.on(device()));
    CHECK((indices_of(y) == std::vector<Index<2>>{{0, 2, 2}, {1, 2, 2}, {31, 2, 2}}));
    CHECK((features_of(y) == std::vector<float>{1, 2, 3}));
  }

  TEST_CASE("pooling rejects geometry that does not fit") {
    using spvox::InvalidArgument;
    check_error<InvalidArgument>([] { return spvox::SparseMaxPool3d{{.stride = {2, 0, 2}}}; },
                                 {"spvox::SparseMaxPool3d: stride"});
    check_error<InvalidArgument>(
        [] { return spvox::SparseAvgPool3d{{3}}(block_of_ones(2).on(device())); },
        {"spvox::SparseAvgPool3d", "axis z"});
    CHECK(spvox::SparseMaxPool3d{{3, 2}}(Input<>{8, {{0, 7, 0, 0}}, {1}}.on(device())).rows() == 0);
  }

  TEST_CASE_TEMPLATE("global pooling reduces each sample", T, float, spvox::Half, spvox::BFloat16) {
    const Device on = device();
    Random random(22);
    // Between them, these need one to three levels. Samples 1 and 4 stay empty.
    for (const auto& [rows, channels] : {std::pair{2, 3}, {130, 12}, {13000, 8}}) {
      auto input = random_input<T, 3>(random, 30, rows, channels, 3);
      for (auto& index : input.indices) index[0] += index[0] > 0;
      input.batch_size = 5;
      std::vector<double> largest;
      std::vector<double> means;
      for (int i = 0; i < 5 * channels; ++i) {
        std::vector<double> values;
        for (int row = 0; row < rows; ++row) {
          if (input.indices[row][0] == i / channels)
            values.push_back(input.features[row * channels + i % channels]);
        }
        if (values.empty()) values.push_back(0);
        largest.push_back(std::ranges::max(values));
        means.push_back(std::reduce(values.begin(), values.end()) / values.size());
      }
      const auto x = input.template on<T>(on);
      const auto mean = spvox::SparseGlobalAvgPool{}(x);
      CHECK((mean.shape() == spvox::Shape<2>{5, channels}));
      CHECK(relative_error(values_of(mean), means) <= layer_tolerance<T>);
      CHECK((values_of(spvox::SparseGlobalMaxPool{}(x)) == largest));

      auto padded = input.features;
      padded.insert(padded.begin(), 0);
      const auto odd =
          tensor_on<T, 1>(on, {rows * channels + 1}, padded).slice(1, rows * channels + 1);
      CHECK(same_bits(values_of(spvox::SparseGlobalAvgPool{}(
                          x.with_features(odd.template reshape<2>({rows, channels})))),
                      values_of(mean)));

      const auto roomy =
          spvox::prune(x, tensor_on<int, 1>(on, {rows}, std::vector(rows, 1)), 300000);
      CHECK(same_bits(values_of(spvox::SparseGlobalAvgPool{}(roomy)), values_of(mean)));
    }
  }
}

}  // namespace test
