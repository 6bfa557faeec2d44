// Convolutions against the dense reference.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {
namespace {

template <class T, int Dim>
void check_random_geometry(const Device& on, unsigned seed) {
  CAPTURE(seed);
  CAPTURE(Dim);
  constexpr int widest_kernel[] = {0, 41, 7, 5, 3};
  constexpr int most_slack[] = {0, 200, 20, 7, 3};
  Random random(seed);
  const bool submanifold = seed % 2 == 0;
  spvox::SparseConvOptions<Dim> options{.in_channels = random.between(1, 20),
                                        .out_channels = random.between(1, 40),
                                        .bias = seed % 3 == 0};
  spvox::Extents<Dim> shape;
  int cells = random.between(1, 3);
  const int batch_size = cells;
  for (int axis = 0; axis < Dim; ++axis) {
    options.kernel_size[axis] = random.between(1, widest_kernel[Dim]) | int{submanifold};
    options.stride[axis] = random.between(1, 4);
    options.padding[axis] = random.between(0, 3);
    options.dilation[axis] = random.between(1, 3);
    const int span = (options.kernel_size[axis] - 1) * options.dilation[axis] + 1;
    const int least = submanifold ? 1 : std::max(1, span - 2 * options.padding[axis]);
    shape[axis] = least + random.between(0, most_slack[Dim]);
    cells *= shape[axis];
  }
  const auto input = random_input<T>(random, shape, random.between(1, std::min(cells, 150)),
                                     options.in_channels, batch_size);
  if (submanifold) {
    check_against_dense<T>(input, random_layer<T, spvox::SubMConv<T, Dim, Device>>(
                                      random, on,
                                      {options.in_channels, options.out_channels,
                                       options.kernel_size, options.dilation, options.bias}));
  } else {
    check_against_dense<T>(input,
                           random_layer<T, spvox::SparseConv<T, Dim, Device>>(random, on, options));
  }
}

}  // namespace

TEST_SUITE("convolution") {
  TEST_CASE_TEMPLATE("random geometries match a dense convolution", T, float, spvox::Half) {
    const Device on = device();
    for (unsigned seed = 0; seed < 40; ++seed) check_random_geometry<T, 3>(on, seed);
  }

  TEST_CASE("random geometries match in one, two and four dimensions") {
    const Device on = device();
    for (unsigned seed = 0; seed < 12; ++seed) {
      check_random_geometry<float, 1>(on, seed);
      check_random_geometry<float, 2>(on, seed);
      check_random_geometry<float, 4>(on, seed);
    }
  }

  TEST_CASE_TEMPLATE("any channel and row counts match", T, float, spvox::Half) {
    const Device on = device();
    Random random(7);
    for (const auto& channels :
         {std::pair{1, 1}, {3, 16}, {9, 32}, {17, 19}, {128, 1}, {64, 64}, {40, 104}, {384, 256}}) {
      const auto layer = random_layer<T, spvox::SubMConv3d<T, Device>>(
          random, on, {channels.first, channels.second});
      for (const int rows : {1, 127, 129, 1000}) {
        INFO(channels.first, " to ", channels.second, " channels, ", rows, " rows");
        const int side = static_cast<int>(std::cbrt(8 * rows));
        check_against_dense<T>(random_input<T, 3>(random, side, rows, channels.first), layer);
      }
    }
  }

  TEST_CASE_TEMPLATE("the epilogue adds bias, norm, residual and ReLU in order", T, float,
                     spvox::Half) {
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
      std::vector<double> expected = dense_convolution(input, conv).features;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const std::size_t c = i % channels;
        const double normed =
            (expected[i] - mean[c]) / std::sqrt(variance[c] + 1e-3) * weight[c] + bias[c];
        expected[i] = std::max(normed + input.features[i], 0.0);
      }
      const auto x = input.template on<T>(on);
      const auto y = conv(x, {.norm = norm, .residual = x, .activation = spvox::ReLU{}});
      CHECK(relative_error(features_of(y), expected) <= layer_tolerance<T>);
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
