// Convolutions against the dense reference.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("convolution") {
  TEST_CASE_TEMPLATE("any channel and row counts match", T, EVERY_FEATURE_TYPE) {
    const Device on = device();
    Random random(7);
    for (const auto& channels :
         {std::pair{1, 1}, {3, 16}, {9, 32}, {17, 19}, {128, 1}, {64, 64}, {40, 104}, {384, 256}}) {
      const int depth = channels.first > 128 ? 1 : 3;  // keeps the widest layer quick
      const auto layer = random_layer<T, spvox::SubMConv3d<T, Device>>(
          random, on, {channels.first, channels.second, {depth, depth, 3}});
      for (const int rows : {1, 127, 129, 1000}) {
        INFO(channels.first, " to ", channels.second, " channels, ", rows, " rows");
        const int side = static_cast<int>(std::cbrt(8 * rows));
        check_against_dense<T>(random_input<T, 3>(random, side, rows, channels.first), layer);
      }
    }
  }

  TEST_CASE_TEMPLATE("the epilogue adds bias, norm, residual and ReLU in order", T,
                     EVERY_FEATURE_TYPE) {
    const Device on = device();
    Random random(8);
    for (const int channels : {5, 16, 72}) {
      CAPTURE(channels);
      const auto input = random_input<T, 3>(random, 9, 200, channels);
      const auto conv =
          random_layer<T, spvox::SubMConv3d<T, Device>>(random, on, {channels, channels});
      const auto norm = random_norm<T>(random, on, channels);
      const auto weight = norm.weight().to_vector();
      const auto bias = norm.bias().to_vector();
      const auto mean = norm.running_mean().to_vector();
      const auto variance = norm.running_var().to_vector();
      std::vector<double> expected = dense_convolution(input, conv);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const std::size_t c = i % channels;
        const double normed =
            (expected[i] - mean[c]) / std::sqrt(variance[c] + 1e-3) * weight[c] + bias[c];
        expected[i] = std::max(normed + input.features[i], 0.0);
      }
      const auto x = input.template on<T>(on);
      const auto y = conv(x, {.norm = norm, .residual = x, .activation = spvox::ReLU{}});
      CHECK(relative_error(values_of(y), expected) <= layer_tolerance<T>);
    }
  }

  TEST_CASE_TEMPLATE("features at an odd address give the same bits", T, float, spvox::Half) {
    const Device on = device();
    Random random(9);
    auto input = random_input<T, 3>(random, 6, 70, 16);
    const auto x = input.template on<T>(on);
    input.features.insert(input.features.begin(), 0);
    const auto storage =
        spvox::Tensor<float, 1, Device>(on, {70 * 16 + 1}, input.features).cast<T>();
    const spvox::SparseTensor shifted(
        storage.slice(1, storage.size()).template reshape<2>({70, 16}), x.coordinates());
    const spvox::SubMConv3d<T, Device> conv(on, {16, 16});
    CHECK(same_bits(features_of(conv(shifted, {.residual = shifted})),
                    features_of(conv(x, {.residual = x}))));
  }
}

}  // namespace test
