#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("properties") {
  TEST_CASE_TEMPLATE("every tile is right, and all give the same bits", T, EVERY_FEATURE_TYPE) {
    Random random(20);
    const auto input = random_input<T, 3>(random, 14, 1100, 24);
    const Device gpu = device();
    for (const int channels : {16, 24, 64, 136}) {
      CAPTURE(channels);
      const auto layer = random_layer<T, spvox::SubMConv3d<T, Device>>(random, gpu, {24, channels});
      const auto expected = dense_convolution(input, layer);
      std::vector<double> first;
      // The choice of tile goes by rows for each multiprocessor.
      for (const int multiprocessors : {1, 6, 12, 1000}) {
        if (std::is_same_v<T, double> && multiprocessors > 1)
          break;  // its tile goes by channels alone
        spvox::detail::Access::state(gpu)->multiprocessors = multiprocessors;
        const auto y = values_of(layer(input.template on<T>(gpu)));
        if (first.empty()) first = y;
        CHECK(relative_error(y, expected) <= layer_tolerance<T>);
        CHECK(same_bits(y, first));
      }
    }
  }

  TEST_CASE_TEMPLATE("the layers of a small scan fill an H100 and an Orin", T, float, spvox::Half) {
    const Device handle = device();
    auto& gpu = *spvox::detail::Access::state(handle);
    for (const int multiprocessors : {132, 16}) {
      gpu.multiprocessors = multiprocessors;
      for (const auto& layer :
           {std::pair(13092, 16), {20309, 32}, {12361, 64}, {4236, 64}, {1100, 128}}) {
        int blocks = 0;
        spvox::detail::with_tile(spvox::detail::Tiles<T>{}, gpu, layer.first,
                                 {27, 1, layer.second, layer.second}, [&]<class Tile>(Tile) {
                                   blocks = layer.first / Tile::rows * (layer.second / Tile::cols);
                                 });
        CHECK(blocks >= multiprocessors);
      }
    }
  }
}

}  // namespace test
