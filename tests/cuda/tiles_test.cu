// The convolution's kernels, below the operators.
#include <set>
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
  return (std::size_t{Rows::rule.fits(gpu)} + ...);
}

// Inside a test's nested loops, this assignment keeps clang-tidy's check of optionals busy for
// minutes.
void force_tile(const Device& gpu, int tile) {
  spvox::detail::gpu_state(gpu).thresholds.tile = tile;
}

void force_gradient_tile(const Device& gpu, int tile) {
  spvox::detail::gpu_state(gpu).thresholds.gradient_tile = tile;
}

/// Whether this GPU should take `wgmma`, judged by what the build says of itself.
bool has_warpgroups(const Device& gpu) {
  return spvox::detail::gpu_state(gpu).generation == 9 &&
         std::string_view(SPVOX_ARCHITECTURES).find("90a") != std::string_view::npos;
}

template <class... Rows>
int blocks_by_rules(spvox::detail::TileTable<Rows...> /*table*/, const spvox::detail::GpuState& gpu,
                    int rows, int channels) {
  const spvox::detail::TileRule rules[] = {Rows::rule...};
  const auto sizes =
      rules[row_by_rules(gpu, rules, {2, true, false, {27, 1, channels, channels}, rows, 1})].sizes;
  return rows / sizes.rows * (channels / sizes.cols);
}

/// The layer without its bias, on weights that lie as PyTorch's do.
template <class T, class Layer>
std::vector<double> in_place(const Layer& layer, const spvox::SparseTensor<T, 3, Device>& x) {
  const auto& options = layer.options();
  const auto pairs = layer.pairs(x.coordinates());
  const auto* const table = spvox::detail::Access::state(pairs).table.get();
  const auto weight =
      tensor_on<T, 1>(x.device(), {layer.weight().size()}, values_of(layer.weight()));
  const spvox::Tensor<T, 2, Device> y(x.device(), {x.rows(), options.out_channels});
  const spvox::detail::FilterShape shape{table->taps, options.groups,
                                         options.in_channels / options.groups,
                                         options.out_channels / options.groups};
  const spvox::detail::Rows rows{static_cast<int>(x.rows())};
  REQUIRE(spvox::detail::multiply_in_place<T>(
      x.device(),
      {table,
       {x.features().data(), x.channels()},
       rows,
       rows,
       {.channels = options.out_channels, .output = y.data()}},
      {shape, spvox::detail::Orientation::forward, weight.data(), true}));
  return values_of(y);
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

  TEST_CASE_TEMPLATE("so it is with a wide layer's tiles, on packed weights and on PyTorch's", T,
                     spvox::Half, spvox::BFloat16) {
    using Conv = spvox::SubMConv3d<T, Device>;
    Random random(23);
    const Device gpu = device();
    auto& thresholds = gpu_state(gpu).thresholds;
    thresholds.split_outputs = 1 << 20;
    const int tiles = has_warpgroups(gpu) ? spvox::detail::WarpgroupTiles::size : 4;
    // Steps that span two taps; then groups, and several words of taps, in parts or not.
    for (const auto& [options, rows, split] :
         {std::tuple(typename Conv::Options{96, 288, {1, 3, 3}, 1, 1, false}, 270, false),
          {{64, 192, {3, 3, 5}, 1, 2, false}, 70, std::is_same_v<T, spvox::Half>}}) {
      const auto input = random_input<T, 3>(random, 11, rows, options.in_channels);
      const auto x = input.template on<T>(gpu);
      const auto layer = random_layer<T, Conv>(random, gpu, options);
      const auto expected = dense_convolution(input, layer);
      thresholds.split_depth = split ? 0 : 1 << 20;
      std::vector<double> first;
      for (int tile = 0; tile < tiles; ++tile) {
        INFO(options.out_channels, " channels, tile ", tile);
        force_tile(gpu, tile);
        const auto y = tile % 2 == 0 ? values_of(layer(x)) : in_place(layer, x);
        if (first.empty()) first = y;
        CHECK(relative_error(y, expected) <= layer_tolerance<T>);
        CHECK(misrounded<T>(y, expected) == 0);
        CHECK(same_bits(y, first));
      }
    }
    CHECK(spvox::detail::suits_warpgroups<T>(gpu, {9, 1, 96, 288}) == has_warpgroups(gpu));
  }

  TEST_CASE("the finer order of rows changes no bit, under a capacity and in a graph too") {
    Random random(24);
    const Device gpu = device();
    auto& thresholds = gpu_state(gpu).thresholds;
    const auto input = random_input<float, 3>(random, 22, 600, 4);
    const auto layer = random_layer<float, spvox::SubMConv3d<float, Device>>(random, gpu, {4, 8});
    const auto expected = values_of(layer(input.on(gpu)));
    thresholds.fine_order_work = 600 * 4 * 8;
    thresholds.capacity_slack = 1;
    thresholds.fine_order_bits = 9;
    const auto x = input.on(gpu);
    const auto roomy = spvox::prune(x, tensor_on<float, 1>(gpu, {600}, std::vector(600, 1)), 1100);
    static_cast<void>(layer.pairs(roomy.coordinates()));
    {
      spvox::Graph graph(gpu, [=] { return layer(roomy); });
      graph.replay();
      CHECK(same_bits(values_of(graph.result()), expected));
    }
    CHECK(same_bits(values_of(layer(roomy)), expected));
    CHECK(same_bits(values_of(layer(x)), expected));

    // Within each group, rows with the same taps lie together.
    const auto pairs = layer.pairs(x.coordinates());
    const auto& table = *spvox::detail::Access::state(pairs).table;
    const auto schedule = table.fine_schedule.get(gpu, gpu, [] {
      FAIL("the layer built none");
      return spvox::detail::Buffer<std::int32_t>();
    });
    std::vector<int> order(600);
    std::vector<std::uint32_t> masks(600);
    spvox::detail::download(gpu, order.data(), schedule.get(), 600 * sizeof(int));
    spvox::detail::download(gpu, masks.data(), table.masks.get(), 600 * sizeof(int));
    std::set<std::pair<int, std::uint32_t>> kinds;
    std::size_t runs = 0;
    for (int slot = 0; slot < 600; ++slot) {
      CHECK(order[slot] / 512 == slot / 512);
      kinds.emplace(slot / 512, masks[order[slot]]);
      runs += slot % 512 == 0 || masks[order[slot]] != masks[order[slot - 1]];
    }
    CHECK(runs == kinds.size());
    CHECK(runs < 500);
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
      force_gradient_tile(gpu, tile);
      const auto actual = values_of(backward(layer, x, gradient.slice(0, rows), wanted).weight);
      CHECK(relative_error(actual, expected.weight) <= layer_tolerance<spvox::Accumulator<T>>);
      CHECK(same_bits(values_of(backward(layer, roomy, gradient, wanted).weight), actual));
    }
    const int absent = sizeof(T) == 2 && !has_warpgroups(gpu) ? 3 : 0;
    CHECK(gpu_state(gpu).configured_kernels() == Table::size - absent);
  }

  TEST_CASE_TEMPLATE("a wide layer's gradients are right in every strip of every tile", T,
                     spvox::Half, spvox::BFloat16) {
    Random random(25);
    const Device gpu = device();
    const auto input = random_input<T, 3>(random, 7, 130, 288);
    const auto x = input.template on<T>(gpu);
    const auto layer =
        random_layer<T, spvox::SubMConv3d<T, Device>>(random, gpu, {288, 224, {1, 1, 3}});
    const auto gradient = tensor_on<T, 2>(gpu, {130, 224}, random.values<T>(130 * 224));
    const DenseGradients expected = convolved_back(dense_pairs(input, layer.options()),
                                                   {input.features.begin(), input.features.end()},
                                                   weights_of(layer), values_of(gradient));
    for (int tile = has_warpgroups(gpu) ? 0 : 3; tile < 5; ++tile) {
      CAPTURE(tile);
      force_gradient_tile(gpu, tile);
      const auto actual = backward(layer, x, gradient, {.input = tile == 3, .bias = false});
      CHECK(relative_error(values_of(actual.weight), expected.weight) <= layer_tolerance<float>);
      if (tile == 3)
        CHECK(relative_error(values_of(actual.input), expected.input) <= layer_tolerance<T>);
    }
  }

  TEST_CASE_TEMPLATE("the layers of a small scan fill an H100 and an Orin", T, float, spvox::Half) {
    const Device handle = device();
    auto& gpu = gpu_state(handle);
    for (const int multiprocessors : {132, 16}) {
      gpu.multiprocessors = multiprocessors;
      for (const auto& layer :
           {std::pair(13092, 16), {20309, 32}, {12361, 64}, {4236, 64}, {1100, 128}}) {
        CHECK(blocks_by_rules(Tiles<TypesOf<T>>{}, gpu, layer.first, layer.second) >=
              multiprocessors);
      }
    }
  }
}

TEST_SUITE("cuda") {
  TEST_CASE("a kernel starts early just where its code waits for the one before") {
    using Body = spvox::detail::PadGroups<float>;
    void (*const kernel)(std::int64_t, Body) = spvox::detail::for_each_kernel<Body>;
    const Device gpu = device();
    auto& state = spvox::detail::gpu_state(gpu);
    int driver = 0;
    REQUIRE(cudaDriverGetVersion(&driver) == cudaSuccess);
    const bool early = state.launches_early(reinterpret_cast<const void*>(kernel));
    if (has_warpgroups(gpu)) CHECK(early == (driver >= 12030));
    if (state.generation < 9 || std::string_view(SPVOX_ARCHITECTURES) == "80") CHECK_FALSE(early);
  }

  TEST_CASE("a kernel's output need not have the type of its input") {
    check_mixed_types(device());
  }
}

}  // namespace test
