// The layers that treat each row by itself.
#include <numeric>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

/// Checks each value on its own, so that the small ones of a tail count too.
template <class T, class Layer>
void check_activation(const Layer& layer, double (*expected)(double), double tolerance) {
  std::vector<double> inputs;
  for (int i = -480; i < 480; ++i) inputs.push_back(T(static_cast<float>(i) / 64));
  for (const int channels : {5, 32}) {
    const auto x = tensor_on<T, 2>(device(), {960 / channels, channels}, inputs);
    const auto y = values_of(layer(x));
    REQUIRE(y.size() == inputs.size());
    int wrong = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      const double wanted = expected(inputs[i]);
      const double floor = std::is_same_v<T, spvox::Half> ? 0x1p-14 : 1e-30;  // of normal numbers
      wrong += !(std::abs(y[i] - wanted) <= tolerance * std::max(std::abs(wanted), floor));
    }
    CHECK(wrong == 0);
  }
}

}  // namespace

TEST_SUITE("nn") {
  TEST_CASE_TEMPLATE("activations follow their formulas", T, float, double, spvox::Half,
                     spvox::BFloat16) {
    constexpr double tolerance = 2 * layer_tolerance<T>;
    check_activation<T>(spvox::ReLU{}, [](double x) { return std::max(x, 0.0); }, 0);
    check_activation<T>(spvox::LeakyReLU{0.25}, [](double x) { return std::max(x, x / 4); }, 0);
    check_activation<T>(
        spvox::Sigmoid{}, [](double x) { return 1 / (1 + std::exp(-x)); }, tolerance);
    check_activation<T>(spvox::SiLU{}, [](double x) { return x / (1 + std::exp(-x)); }, tolerance);
    check_activation<T>(
        spvox::GELU{}, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; },
        tolerance);
  }

  TEST_CASE("activations saturate, and keep NaN") {
    const auto x = Input<>{1, {{0, 0, 0, 0}}, {-1e30F, -200, 200, INFINITY, NAN}, 5}.on(device());
    const auto check = [&](const auto& layer, const std::vector<float>& expected) {
      auto y = features_of(layer(x));
      CHECK(std::isnan(y.back()));
      y.pop_back();
      CHECK((y == expected));
    };
    check(spvox::Sigmoid{}, {0, 0, 1, 1});
    check(spvox::SiLU{}, {0, 0, 200, INFINITY});
    check(spvox::GELU{}, {0, 0, 200, INFINITY});
    check(spvox::LeakyReLU{0.5}, {-5e29F, -100, 200, INFINITY});
  }

  TEST_CASE_TEMPLATE("a layer norm follows its formula", T, float, double, spvox::Half) {
    using Sum = spvox::Accumulator<T>;
    const Device on = device();
    Random random(23);
    for (const int channels : {1, 7, 16, 200}) {
      CAPTURE(channels);
      const auto input = random_input<spvox::Half, 3>(random, 6, 37, channels);
      const auto weight = random.values(channels);
      const auto bias = random.values(channels);
      std::vector<double> expected;
      for (int i = 0; i < 37 * channels; ++i) {
        const auto row = std::span(input.features).subspan(i - i % channels, channels);
        const double mean = std::accumulate(row.begin(), row.end(), 0.0) / channels;
        double variance = 0;
        for (const double value : row) variance += (value - mean) * (value - mean) / channels;
        expected.push_back((input.features[i] - mean) / std::sqrt(variance + 0.01) *
                               weight[i % channels] +
                           bias[i % channels]);
      }
      spvox::LayerNorm<T, Device> norm(on, {.channels = channels, .eps = 0.01});
      norm.set_weight(tensor_on<Sum, 1>(on, {channels}, weight));
      norm.set_bias(tensor_on<Sum, 1>(on, {channels}, bias));
      CHECK(relative_error(values_of(norm.to(on)(input.template on<T>(on))), expected) <=
            layer_tolerance<T>);
    }
  }

  TEST_CASE("a layer norm keeps its precision far from zero, and checks its operands") {
    const Device on = device();
    spvox::LayerNorm<float, Device> plain(on, {.channels = 2, .eps = 0, .affine = false});
    CHECK((values_of(plain(tensor_on<float, 2>(on, {1, 2}, {1e6, 1e6 + 2}))) ==
           std::vector{-1.0, 1.0}));
    CHECK(spvox::state_dict(plain, spvox::WeightLayout::spconv2).tensors.empty());
    check_error<spvox::InvalidArgument>([&] { return plain(block_of_ones(1, 3).on(on)); },
                                        {"spvox::LayerNorm", "3 channels", "takes 2"});
    check_error<spvox::InvalidArgument>([&] { plain.set_bias(plain.bias()); }, {"affine"});
  }

  TEST_CASE_TEMPLATE("Linear is a matrix product on sparse and dense rows", T, float, spvox::Half,
                     spvox::BFloat16) {
    const Device on = device();
    Random random(24);
    for (const auto& [in, out] : {std::pair{1, 1}, {17, 19}, {96, 40}}) {
      const auto input = random_input<T, 3>(random, 10, 450, in);
      const auto layer = random_layer<T, spvox::Linear<T, Device>>(random, on, {in, out});
      const auto weight = values_of(layer.weight());
      const auto bias = values_of(layer.bias());
      std::vector<double> expected;
      for (int i = 0; i < 450 * out; ++i) {
        const double* row = &weight[i % out * in];
        const double sum =
            std::inner_product(row, row + in, &input.features[i / out * in], bias[i % out]);
        expected.push_back(std::max(sum, sum / 8));
      }
      const spvox::Sequential net{layer, spvox::LeakyReLU{0.125}, spvox::Identity{}};
      const auto x = input.template on<T>(on);
      CHECK(net(x).coordinates().same_as(x.coordinates()));
      CHECK(relative_error(values_of(net(x)), expected) <= layer_tolerance<T>);
      CHECK(same_bits(values_of(net.to(on)(x.features())), values_of(net(x))));
    }
  }

  TEST_CASE("an embedding looks up its rows, and starts standard normal") {
    const Device on = device();
    const spvox::Embedding<spvox::Half, Device> layer(on, {.rows = 500, .channels = 16});
    const auto table = values_of(layer.weight());
    CHECK(std::abs(std::reduce(table.begin(), table.end()) / 8000) < 0.05);
    CHECK(std::abs(std::inner_product(table.begin(), table.end(), table.begin(), 0.0) / 8000 - 1) <
          0.05);

    const std::vector<std::int64_t> rows{499, 0, 7, 7};
    const auto y = layer.to(on)(spvox::Tensor<std::int64_t, 2, Device>(on, {2, 2}, rows));
    CHECK((y.shape() == spvox::Shape<3>{2, 2, 16}));
    std::vector<double> expected(64);
    for (int i = 0; i < 64; ++i)
      expected[i] = spvox::Half(static_cast<float>(table[rows[i / 16] * 16 + i % 16]));
    CHECK((values_of(y) == expected));
    check_error<spvox::InvalidArgument>(
        [&] { return layer(spvox::Tensor<int, 1, Device>(on, {2}, {3, 500})); },
        {"spvox::Embedding: index 500 at position 1", "500 rows"});
  }

  TEST_CASE("these layers have PyTorch's keys and shapes in both layouts") {
    const Device on = device();
    const auto model = [&](std::uint64_t seed) {
      return spvox::Sequential{spvox::Embedding<float, Device>(on, {5, 3, seed}),
                               spvox::Linear<float, Device>(on, {3, 2, true, seed}),
                               spvox::LeakyReLU{}, spvox::LayerNorm<float, Device>(on, {2})};
    };
    const spvox::Tensor<int, 1, Device> rows(on, {2}, {4, 1});
    auto saved = model(1);
    saved.layer<3>().set_weight({on, {2}, {2, 3}});
    saved.layer<3>().set_bias({on, {2}, {4, 5}});
    const auto dict = spvox::state_dict(saved, spvox::WeightLayout::spconv1);
    std::string keys;
    for (const auto& [key, tensor] : dict.tensors) keys += spvox::detail::text(key, tensor.shape());
    CHECK(keys == "0.weight[5, 3]1.bias[2]1.weight[2, 3]3.bias[2]3.weight[2]");
    auto loaded = model(2);
    spvox::load_state_dict(loaded, {dict.tensors}, spvox::WeightLayout::spconv2);
    CHECK(same_bits(values_of(loaded(rows)), values_of(saved(rows))));
  }
}

}  // namespace test
