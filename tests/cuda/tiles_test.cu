// The convolution's kernels, below the operators.
#include <set>
#include <spvox/cuda/conv/convolution.cuh>
#include <spvox/cuda/conv/reduce_windows.cuh>
#include <typeindex>

#include "support/dense_convolution.hpp"
#include "support/device.hpp"
#include "support/mixed_types.hpp"

namespace test {

TEST_SUITE("properties") {
  using spvox::detail::gpu_state;
  using spvox::detail::Tiles;
  using spvox::detail::TypesOf;

  TEST_CASE_TEMPLATE("every tile is right, and all give the same bits", T, EVERY_FEATURE_TYPE) {
    Random random(20);
    const auto input = random_input<T, 3>(random, 14, 1100, 24);
    const Device gpu = device();
    const auto x = input.template on<T>(gpu);
    for (const int channels : {16, 24, 64, 136}) {
      CAPTURE(channels);
      const auto layer = random_layer<T, spvox::SubMConv3d<T, Device>>(random, gpu, {24, channels});
      const auto expected = dense_convolution(input, layer);
      std::vector<double> first;
      std::set<std::type_index> seen;
      // The choice of tile goes by rows for each multiprocessor.
      for (const int multiprocessors : {1, 6, 12, 1000}) {
        gpu_state(gpu).multiprocessors = multiprocessors;
        bool is_new = false;
        spvox::detail::with_tile(Tiles<TypesOf<T>>{}, gpu_state(gpu), 1100, {27, 1, 24, channels},
                                 [&](auto tile) { is_new = seen.insert(typeid(tile)).second; });
        if (!is_new) continue;
        const auto y = values_of(layer(x));
        if (first.empty()) first = y;
        CHECK(relative_error(y, expected) <= layer_tolerance<T>);
        CHECK(misrounded<T>(y, expected) == 0);
        CHECK(same_bits(y, first));
      }
    }
    CHECK(gpu_state(gpu).configured_kernels() == Tiles<TypesOf<T>>::size);
  }

  TEST_CASE_TEMPLATE("the layers of a small scan fill an H100 and an Orin", T, float, spvox::Half) {
    const Device handle = device();
    auto& gpu = gpu_state(handle);
    for (const int multiprocessors : {132, 16}) {
      gpu.multiprocessors = multiprocessors;
      for (const auto& layer :
           {std::pair(13092, 16), {20309, 32}, {12361, 64}, {4236, 64}, {1100, 128}}) {
        int blocks = 0;
        spvox::detail::with_tile(Tiles<TypesOf<T>>{}, gpu, layer.first,
                                 {27, 1, layer.second, layer.second}, [&]<class Tile>(Tile) {
                                   blocks = layer.first / Tile::rows * (layer.second / Tile::cols);
                                 });
        CHECK(blocks >= multiprocessors);
      }
    }
  }
}

TEST_SUITE("cuda") {
  TEST_CASE("a kernel's output need not have the type of its input") {
    check_mixed_types(device());
  }
}

}  // namespace test
