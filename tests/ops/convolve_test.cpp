// Convolution as a function: pairs and weights that the caller keeps, and memory that it owns.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {
namespace {

/// Runs every form of a convolution with groups over `pairs`, which should be `expected`.
template <class T, class Stored>
void check_convolve(const spvox::IndicePairs<2, Device>& pairs, const DensePairs& expected) {
  using Sum = spvox::Accumulator<T>;
  const Device& on = pairs.input().device();
  Random random(60);
  const auto draw = [&](std::int64_t count) {
    const auto values = random.values<T>(count);
    return std::vector<double>(values.begin(), values.end());
  };
  const Weights weights{6, 16, 2, draw(16 * expected.taps * 3), draw(16)};
  const auto& kernel = pairs.kernel_size();
  const auto packed = spvox::pack_weight<T>(
      tensor_on<Stored, 4>(on, {16, kernel[0], kernel[1], 3}, weights.weight), 2);
  const auto bias = tensor_on<Sum, 1>(on, {16}, weights.bias);
  const auto features =
      tensor_on<T, 2>(on, {pairs.input().rows(), 6}, draw(pairs.input().rows() * 6));
  const spvox::SparseTensor x(features, pairs.input());
  pairs.input().release_pairs();

  const auto y = spvox::convolve(x, pairs, packed, {.bias = bias});
  REQUIRE((cells_of(y.coordinates()) == expected.output));
  CHECK(misrounded<T>(values_of(y), convolved(expected, values_of(x), weights)) == 0);
  const spvox::Tensor<T, 2, Device> output(on, y.features().shape());
  spvox::convolve_into(features, pairs, packed, output, {.bias = bias});
  CHECK(same_bits(values_of(output), values_of(y)));

  const auto gradient = tensor_on<T, 2>(on, output.shape(), draw(output.size()));
  const auto wanted = convolved_back(expected, values_of(x), weights, values_of(gradient));
  const auto all = spvox::convolve_backward(x, pairs, packed, gradient);
  CHECK(misrounded<T>(values_of(all.input), wanted.input) == 0);
  CHECK(misrounded<Sum>(values_of(all.weight), wanted.weight) == 0);
  CHECK(misrounded<Sum>(values_of(all.bias), wanted.bias) == 0);
  const spvox::GradientBuffers<T, 4, Device> own{
      {{on, features.shape()}}, {{on, all.weight.value().shape()}}, {{on, bias.shape()}}};
  spvox::convolve_backward_into(features, pairs, packed, gradient, own);
  CHECK(same_bits(values_of(own.input), values_of(all.input)));
  CHECK(same_bits(values_of(own.weight), values_of(all.weight)));
  CHECK(same_bits(values_of(own.bias), values_of(all.bias)));
}

}  // namespace

TEST_SUITE("functional") {
  using Rows = spvox::Tensor<float, 2, Device>;

  TEST_CASE_TEMPLATE("kept pairs of every kind convolve, forwards and back", T, float,
                     spvox::Half) {
    using Sum = spvox::Accumulator<T>;
    Random random(61);
    const Cells cells = random.cells({9, 12}, 2, 70);
    const auto fine = coordinates_on<2>(device(), cells);
    const Geometry geometry{{3, 2}, {2, 2}, {1, 0}, {1, 1}, {0, 1}};
    const auto down = spvox::strided_pairs(fine, {{3, 2}, 2, {1, 0}});
    const DensePairs coarse = regular_pairs(cells, geometry);

    check_convolve<T, T>(spvox::submanifold_pairs(fine, {{3, 5}, {2, 1}}),
                         submanifold_pairs(cells, {{3, 5}, {}, {}, {2, 1}}));
    check_convolve<T, Sum>(down, coarse);
    check_convolve<T, T>(spvox::inverse_pairs(down), inverse_pairs(coarse.output, cells, geometry));
    check_convolve<T, Sum>(spvox::transposed_pairs(fine, {{3, 2}, 2, {1, 0}, {0, 1}}),
                           transposed_pairs(cells, geometry));
  }

  TEST_CASE("pairs on one set of cells that are not their own mirror image are reversed") {
    using spvox::detail::ConvKind;
    Random random(62);
    const Cells cells = random.cells({7, 7}, 1, 30);
    const auto even = spvox::detail::typed<2>(spvox::detail::find_pairs<ConvKind::submanifold>(
        "even", spvox::detail::untyped(coordinates_on<2>(device(), cells)),
        {ConvKind::submanifold, spvox::Extents<2>(2)}, {}));
    check_convolve<float, float>(even, submanifold_pairs(cells, {{2, 2}, {}, {}, {1, 1}}));
  }

  TEST_CASE("a function shares a layer's pairs, and gives its bits") {
    const Device on = device();
    Random random(63);
    const auto x = random_input<float, 3>(random, 8, 100, 8).on(on);
    const spvox::SparseConv3d<float, Device> layer(on, {8, 8, 3, 2, 1});
    const auto norm = random_norm<float>(random, on, 8);
    const auto residual = layer(x);
    const auto folded = spvox::fold_batch_norm<float, Device>(
        {norm.weight(), norm.bias(), 1e-3}, {norm.running_mean(), norm.running_var()});
    const auto expected =
        values_of(layer(x, {.norm = norm, .residual = residual, .activation = spvox::ReLU{}}));

    const auto pairs = spvox::strided_pairs(x.coordinates(), {3, 2, 1});
    CHECK(pairs.output().same_as(residual.coordinates()));
    spvox::convolve_into(x, pairs, spvox::pack_weight<float>(layer.weight()), residual.features(),
                         {layer.bias(), folded, residual, spvox::ReLU{}});
    CHECK(same_bits(values_of(residual), expected));
  }

  TEST_CASE("linear has the same forms, and gradients can be left out") {
    const Device on = device();
    const auto weight = spvox::pack_weight<float>(Rows(on, {1, 2}, {2, 3}));
    const Rows x(on, {2, 2}, {1, 10, 100, 1000});
    const Rows y(on, {2, 1});
    spvox::linear_into(x, weight, y);
    CHECK((values_of(y) == std::vector<double>{32, 3200}));
    CHECK((values_of(spvox::linear(x, weight, {.residual = y})) == std::vector<double>{64, 6400}));

    const Rows gradient(on, {2, 1}, {1, 2});
    const auto frozen =
        spvox::linear_backward(x, weight, gradient, {.weight = false, .bias = false});
    CHECK((values_of(frozen.input) == std::vector<double>{2, 3, 4, 6}));
    CHECK(!frozen.weight);
    CHECK_FALSE(frozen.bias);
    const Rows slopes(on, {1, 2});
    spvox::linear_backward_into(x, weight, gradient, {.weight = slopes});
    CHECK((values_of(slopes) == std::vector<double>{201, 2010}));
  }

  TEST_CASE(
      "under a capacity, dense rows follow the count of their pairs, and report its overflow") {
    const Device on = device();
    const auto x = block_of_ones(2).on(on);
    const auto weight =
        spvox::pack_weight<float>(tensor_on<float, 5>(on, {1, 3, 3, 3, 1}, std::vector(27, 1)));
    const auto pairs = spvox::submanifold_pairs(spvox::add_union(x, x, 10).coordinates());
    std::vector<double> values(8, 1);
    values.resize(10, NAN);
    const auto rows = tensor_on<float, 2>(on, {10, 1}, values);
    CHECK(
        (values_of(spvox::convolve_backward(rows, pairs, weight, rows).bias) == std::vector{8.0}));

    const auto cut = spvox::strided_pairs(x.coordinates(), {.padding = 1, .capacity = 3});
    check_error<spvox::CapacityError>(
        [&] { spvox::convolve(x, cut, weight).coordinates().check(); },
        {"spvox::strided_pairs", "at least 8"});
  }

  TEST_CASE("operands that do not fit are an error, and nothing is written") {
    using spvox::InvalidArgument;
    using Weight = spvox::Tensor<float, 5, Device>;
    const Device on = device();
    const auto x = block_of_ones(2, 4).on(on);
    const auto pairs = spvox::submanifold_pairs(x.coordinates());
    const auto weight = spvox::pack_weight<float>(Weight::zeros(on, {4, 3, 3, 3, 4}));
    const auto shaped = [&](const spvox::Shape<5>& shape, int groups = 1) {
      return spvox::convolve(x, pairs, spvox::pack_weight<float>(Weight::zeros(on, shape), groups));
    };
    check_error<InvalidArgument>([&] { return shaped({4, 3, 3, 3, 2}); },
                                 {"4 channels", "takes 2"});
    check_error<InvalidArgument>([&] { return shaped({4, 9, 3, 1, 4}); },
                                 {"spvox::convolve", "[4, 9, 3, 1, 4]", "takes [4, 3, 3, 3, 4]"});
    check_error<InvalidArgument>([&] { return shaped({3, 3, 3, 3, 2}, 2); },
                                 {"groups must divide"});
    check_error<InvalidArgument>([&] { return shaped({4, 0, 3, 3, 4}); }, {"pack_weight", "taps"});
    check_error<InvalidArgument>([&] { return spvox::linear(x, weight); }, {"takes [4, 4]"});
    check_error<InvalidArgument>([&] { return spvox::convolve(x.to(on), pairs, weight); },
                                 {"not on the coordinates"});
    check_error<InvalidArgument>(
        [&] { return spvox::convolve(x.features().slice(0, 7), pairs, weight); },
        {"7 rows", "from 8"});
    check_error<InvalidArgument>(
        [&] { return spvox::convolve(x, pairs, weight, {.bias = {{on, {3}}}}); },
        {"the bias is for 3 channels"});
    check_error<InvalidArgument>([&] { return spvox::inverse_pairs(pairs); }, {"not strided"});
    check_error<InvalidArgument>([&] { return spvox::submanifold_pairs(x.coordinates(), {2}); },
                                 {"spvox::submanifold_pairs", "odd"});

    check_error<InvalidArgument>([&] { spvox::convolve_into(x, pairs, weight, Rows(on, {8, 5})); },
                                 {"spvox::convolve_into", "[8, 5]", "[8, 4]"});
    check_error<InvalidArgument>(
        [&] { spvox::convolve_into(x, pairs, weight, x.features(), {.residual = x}); },
        {"the output is in the memory where its features are"});
    const auto shared = Rows::zeros(on, {108, 4});
    check_error<InvalidArgument>(
        [&] {
          spvox::convolve_backward_into(
              x, pairs, weight, x.features(),
              {shared.slice(100, 108), shared.reshape<5>({4, 3, 3, 3, 4})});
        },
        {"the weight's gradient is in the memory where the input's gradient is"});
    CHECK((values_of(x) == std::vector<double>(32, 1)));
    CHECK((values_of(shared) == std::vector<double>(432)));

    const auto odd = shared.reshape<1>({432}).slice(1, 33).reshape<2>({8, 4});
    if constexpr (std::is_same_v<Device, spvox::Cpu>) {
      spvox::convolve_into(x, pairs, weight, odd, {.residual = x});
      CHECK((values_of(odd) == values_of(x)));
    } else {
      check_error<InvalidArgument>([&] { spvox::convolve_into(x, pairs, weight, odd); },
                                   {"multiple of 16"});
    }
  }
}

}  // namespace test
