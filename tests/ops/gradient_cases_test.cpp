// Gradients of many rows, gradients that are known by hand, and their errors.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {

TEST_SUITE("properties") {
  TEST_CASE_TEMPLATE("the weight gradient is right on many rows", T, EVERY_FEATURE_TYPE) {
    using Layer = spvox::SubMConv3d<T, Device>;
    const Device on = device();
    Random random(47);
    // The last has so many taps that none is split.
    for (const auto& options : {typename Layer::Options{4, 16, {1, 3, 3}},
                                {17, 40, {1, 1, 3}},
                                {64, 112, {1, 1, 3}},
                                {40, 40, {1, 3, 3}, 1, 40},
                                {1, 2, {9, 11, 11}}}) {
      INFO(options.in_channels, " to ", options.out_channels);
      const auto input = random_input<T, 3>(random, {10, 20, 20}, 2200, options.in_channels);
      const auto layer = random_layer<T, Layer>(random, on, options);
      const auto gradient = tensor_on<T, 2>(on, {2200, options.out_channels},
                                            random.values<T>(2200 * options.out_channels));
      const DenseGradients expected = convolved_back(dense_pairs(input, options),
                                                     {input.features.begin(), input.features.end()},
                                                     weights_of(layer), values_of(gradient));
      const auto x = input.template on<T>(on);
      const auto actual = spvox::backward(layer, x, gradient, {.input = false});
      CHECK_FALSE(actual.input);
      CHECK(relative_error(values_of(actual.weight), expected.weight) <=
            layer_tolerance<spvox::Accumulator<T>>);
      CHECK(relative_error(values_of(actual.bias), expected.bias) <=
            layer_tolerance<spvox::Accumulator<T>>);
    }
  }
}

TEST_SUITE("gradients") {
  TEST_CASE("a maximum's gradient goes to the first that holds it") {
    const Device on = device();
    const auto x = Input<>{4, {{0, 0, 1, 1}, {0, 0, 0, 0}, {0, 1, 0, 0}}, {-1, -3, -1}}.on(on);
    const auto seven = tensor_on<float, 2>(on, {1, 1}, {7});
    CHECK((values_of(spvox::backward(spvox::SparseMaxPool3d{}, x, seven)) ==
           std::vector<double>{7, 0, 0}));
    CHECK((values_of(spvox::backward(spvox::SparseGlobalMaxPool{}, x, seven)) ==
           std::vector<double>{7, 0, 0}));
    CHECK((values_of(spvox::backward(spvox::SparseMaxPool3d{{.clamp_at_zero = true}}, x, seven)) ==
           std::vector<double>(3)));

    const auto line = tensor_on<float, 4>(on, {1, 1, 1, 4}, {5, 2, 5, 1});
    const auto gradient = tensor_on<float, 4>(on, {1, 1, 1, 4}, {1, 10, 100, 1000});
    CHECK((values_of(spvox::corner_pool_backward(line, spvox::CornerSide::right, gradient)) ==
           std::vector<double>{1111, 0, 0, 0}));
    CHECK((values_of(spvox::corner_pool_backward(line, spvox::CornerSide::left, gradient)) ==
           std::vector<double>{0, 0, 111, 1000}));
  }

  TEST_CASE("an embedding's rows sum the gradients of their readers") {
    const Device on = device();
    spvox::Embedding<spvox::Half, Device> layer(on, {3, 2});
    std::vector<int> rows(5001, 2);
    rows[7] = 0;
    spvox::Tape tape(on, layer);
    const auto y = layer(tape.track(spvox::Tensor<int, 1, Device>(on, {5001}, rows)));
    const auto ones = tensor_on<float, 2>(on, {5001, 2}, std::vector(10002, 1));
    const auto gradients = tape.backward(spvox::weighted_sum(y.cast<float>(), ones));
    CHECK((values_of(gradients.at("weight")) == std::vector<double>{1, 1, 0, 0, 5000, 5000}));
  }

  TEST_CASE("the losses have their values, and reject labels that are no class") {
    using Labels = spvox::Tensor<std::int64_t, 1, Device>;
    const Device on = device();
    const auto logits = tensor_on<float, 2>(on, {3, 2}, {1000, 1000, 0, std::log(3.0), 5, -5});
    const double expected = std::log(2.0 * 4.0) / 2;
    CHECK(values_of(spvox::cross_entropy(logits, Labels(on, {3}, {1, 0, -100})))[0] ==
          doctest::Approx(expected).epsilon(1e-6));
    const auto masked = tensor_on<float, 2>(on, {1, 2}, {-1e9, -1e9});
    CHECK(relative_error(values_of(spvox::cross_entropy_backward(masked, Labels(on, {1}, {0}))),
                         std::vector{-0.5, 0.5}) < 1e-6);
    const Labels ignored(on, {3}, {-100, -100, -100});
    CHECK(values_of(spvox::cross_entropy(logits, ignored))[0] == 0);
    CHECK((values_of(spvox::cross_entropy_backward(logits, ignored)) == std::vector<double>(6)));
    CHECK(values_of(spvox::mean_squared_error(logits.slice(2, 3),
                                              tensor_on<float, 2>(on, {1, 2}, {4, -2})))[0] == 5);
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::cross_entropy(logits, Labels(on, {3}, {1, 2, -1})); },
        {"spvox::cross_entropy: row 1 has the label 2", "0 to 1"});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::cross_entropy(logits, Labels(on, {1}, {1})); }, {"3 rows, got 1"});
  }

  TEST_CASE("a gradient of the wrong shape is an error") {
    using spvox::InvalidArgument;
    const Device on = device();
    const auto x = block_of_ones(2, 4).on(on);
    const auto& same = x.features();
    check_error<InvalidArgument>(
        [&] {
          return spvox::backward(spvox::SparseConv3d<float, Device>(on, {4, 4, 2, 2}), x, same);
        },
        {"spvox::SparseConv3d", "[1, 4], got [8, 4]"});
    check_error<InvalidArgument>(
        [&] { return spvox::backward(spvox::ReLU{}, x, same.slice(0, 7)); },
        {"[8, 4], got [7, 4]"});
    check_error<InvalidArgument>([&] { return spvox::backward(spvox::SparseMaxPool3d{}, x, same); },
                                 {"[1, 4]"});
    check_error<InvalidArgument>([&] { return spvox::concatenate_backward(3, 2, same); },
                                 {"2 channels from 3"});
    check_error<InvalidArgument>(
        [&] {
          return spvox::dense_backward(x.coordinates(), spvox::DenseLayout::channels_last,
                                       x.dense());
        },
        {"got [1, 4, 2, 2, 2]"});
    check_error<InvalidArgument>(
        [&] {
          return spvox::gather_rows_backward(x, spvox::Tensor<int, 1, Device>(on, {1}, {8}),
                                             same.slice(0, 1));
        },
        {"index 8"});
  }
}

}  // namespace test
