// The convolution's kernels, below the operators.
#include <spvox/detail/cuda/conv/convolution.cuh>
#include <spvox/detail/cuda/conv/reduce_windows.cuh>
#include <spvox/detail/cuda/conv/weight_gradient.cuh>

#include "support/dense_convolution.hpp"
#include "support/device.hpp"
#include "support/int8_reference.hpp"
#include "support/mixed_types.hpp"

namespace test {
namespace {

template <class... Rows>
std::size_t tiles_that_fit(spvox::detail::TileTable<Rows...> /*table*/,
                           const spvox::detail::GpuState& gpu) {
  return (std::size_t{Rows::fits(gpu)} + ...);
}

// Inside a test's nested loops, this assignment keeps clang-tidy's check of optionals busy for
// minutes.
void force_tile(const Device& gpu, int tile) {
  spvox::detail::gpu_state(gpu).thresholds.tile = tile;
}

}  // namespace

TEST_SUITE("properties") {
  using spvox::detail::gpu_state;
  using spvox::detail::Tiles;
  using spvox::detail::TypesOf;

  TEST_CASE_TEMPLATE("every tile is right, and all give the same bits", T, EVERY_FEATURE_TYPE) {
    Random random(20);
    const auto input = random_input<T, 3>(random, 12, 300, 24);
    const Device gpu = device();
    const auto x = input.template on<T>(gpu);
    auto& thresholds = gpu_state(gpu).thresholds;
    thresholds.split_outputs = 1 << 20;
    // Whole runs of outputs, and then neither those nor one tile.
    for (const int channels : {64, 267}) {
      const auto layer = random_layer<T, spvox::SubMConv3d<T, Device>>(random, gpu, {24, channels});
      const auto expected = dense_convolution(input, layer);
      for (const bool split : {false, true}) {
        if (split && channels > 64) continue;
        thresholds.split_depth = split ? 0 : 1 << 20;
        std::vector<double> first;
        for (int tile = 0; tile < Tiles<TypesOf<T>>::size; ++tile) {
          INFO(channels, " channels, tile ", tile, ", split ", split);
          force_tile(gpu, tile);
          const auto y = values_of(layer(x));
          if (first.empty()) first = y;
          CHECK(relative_error(y, expected) <= layer_tolerance<T>);
          CHECK(misrounded<T>(y, expected) == 0);
          CHECK(same_bits(y, first));
        }
      }
    }
    CHECK(gpu_state(gpu).configured_kernels() ==
          tiles_that_fit(Tiles<TypesOf<T>>{}, gpu_state(gpu)));
  }

  TEST_CASE("every tile of int8 gives the bits of an integer loop") {
    using Table = Tiles<spvox::detail::Int8Types>;
    const Device gpu = device();
    auto& thresholds = gpu_state(gpu).thresholds;
    thresholds.split_outputs = 1 << 20;
    for (int tile = 0; tile < Table::size; ++tile) {
      CAPTURE(tile);
      force_tile(gpu, tile);
      thresholds.split_depth = 0;
      check_int8_layer<spvox::Half>(gpu, 140, 48, 64);
      thresholds.split_depth = 1 << 20;
      check_int8_layer<float>(gpu, 140, 16, 139);
    }
    CHECK(gpu_state(gpu).configured_kernels() == tiles_that_fit(Table{}, gpu_state(gpu)));
  }

  TEST_CASE("the rows in use decide whether taps are split, and a capacity does not") {
    Random random(21);
    const Device gpu = device();
    auto& state = gpu_state(gpu);
    state.multiprocessors = 1;
    state.thresholds.split_depth = 0;
    const auto input = random_input<float, 3>(random, 8, 150, 8);
    const auto x = input.on(gpu);
    const auto roomy = spvox::prune(x, tensor_on<float, 1>(gpu, {150}, std::vector(150, 1)), 900);
    // Two groups, each of several tiles, and parts of more than a word of taps.
    const auto layer =
        random_layer<float, spvox::SubMConv3d<float, Device>>(random, gpu, {8, 80, 5, 1, 2});
    std::vector<std::vector<double>> results;
    for (const int most_rows : {149, 150}) {
      state.thresholds.split_outputs = 80 * most_rows;
      results.push_back(values_of(layer(x)));
      CHECK(relative_error(results.back(), dense_convolution(input, layer)) <=
            layer_tolerance<float>);
      CHECK(same_bits(values_of(layer(roomy)), results.back()));
    }
    CHECK_FALSE(same_bits(results[0], results[1]));
  }

  TEST_CASE_TEMPLATE("every tile of the weight gradient is right, under any capacity", T,
                     EVERY_FEATURE_TYPE) {
    using Table = spvox::detail::GradientTiles<T>;
    constexpr int rows = 1100;  // more pairs than one share holds
    Random random(22);
    const Device gpu = device();
    const auto input = random_input<T, 3>(random, 14, rows, 20);
    const auto x = input.template on<T>(gpu);
    const auto roomy =
        spvox::prune(x, tensor_on<float, 1>(gpu, {rows}, std::vector(rows, 1)), 2500);
    const auto layer =
        random_layer<T, spvox::SubMConv3d<T, Device>>(random, gpu, {20, 136, {1, 1, 3}});
    const auto gradient = tensor_on<T, 2>(gpu, {2500, 136}, random.values<T>(2500 * 136));
    const DenseGradients expected = convolved_back(
        dense_pairs(input, layer.options()), {input.features.begin(), input.features.end()},
        weights_of(layer), values_of(gradient.slice(0, rows)));
    const spvox::BackwardOptions wanted{.input = false, .bias = false};
    for (int tile = 0; tile < Table::size; ++tile) {
      CAPTURE(tile);
      gpu_state(gpu).thresholds.gradient_tile = tile;
      const auto actual = values_of(backward(layer, x, gradient.slice(0, rows), wanted).weight);
      CHECK(relative_error(actual, expected.weight) <= layer_tolerance<spvox::Accumulator<T>>);
      CHECK(same_bits(values_of(backward(layer, roomy, gradient, wanted).weight), actual));
    }
    CHECK(gpu_state(gpu).configured_kernels() == Table::size);
  }

  TEST_CASE_TEMPLATE("the layers of a small scan fill an H100 and an Orin", T, float, spvox::Half) {
    const Device handle = device();
    auto& gpu = gpu_state(handle);
    for (const int multiprocessors : {132, 16}) {
      gpu.multiprocessors = multiprocessors;
      for (const auto& layer :
           {std::pair(13092, 16), {20309, 32}, {12361, 64}, {4236, 64}, {1100, 128}}) {
        int blocks = 0;
        spvox::detail::with_tile(Tiles<TypesOf<T>>{}, gpu, layer.first, 1,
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
