// Small convolutions whose answers are known by hand, and the errors of the layers.

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

TEST_SUITE("convolution") {
  using Subm = spvox::SubMConv3d<float, Device>;
  using Strided = spvox::SparseConv3d<float, Device>;

  TEST_CASE_TEMPLATE("large kernels see every tap", T, float, spvox::Half) {
    const Device on = device();
    for (const int k : {5, 7, 9}) {
      for (const int outputs : {1, 2}) {  // one is depthwise
        const auto layer = unit_layer<spvox::SubMConv3d<T, Device>>(on, {1, outputs, k});
        const auto y = features_of(layer(block_of_ones(k).on<T>(on)));
        const int half = k / 2 + 1;
        CHECK(y[y.size() / 2] == k * k * k);
        CHECK(y.front() == half * half * half);
      }
    }
  }

  TEST_CASE_TEMPLATE("narrow types sum in fp32", T, spvox::Half, spvox::BFloat16, spvox::Tf32) {
    const Device on = device();
    const auto layer = unit_layer<spvox::SubMConv3d<T, Device>>(on, {128, 1});
    CHECK(features_of(layer(block_of_ones(3, 128).on<T>(on)))[13] == 3456);
  }

  TEST_CASE("taps add up in their order, so cancellation is repeatable") {
    const Device on = device();
    constexpr float pattern[] = {1e8F, 1, -1e8F, 3};
    Input<> input{{1, 1, 5000}, {}, {}};
    std::vector<float> expected(5000);
    for (int x = 0; x < 5000; ++x) {
      input.indices.push_back({0, 0, 0, x});
      input.features.push_back(pattern[x % 4]);
      expected[x] = (x > 0 ? pattern[(x - 1) % 4] : 0) + pattern[x % 4] +
                    (x < 4999 ? pattern[(x + 1) % 4] : 0);
    }
    const auto x = input.on(on);
    CHECK(same_bits(features_of(unit_layer<Subm>(on, {1, 1})(x)), expected));
    const auto doubled = features_of(unit_layer<Subm>(on, {1, 2})(x));  // not depthwise
    for (int i = 0; i < 5000; ++i) expected[i] -= doubled[2 * i];
    CHECK((expected == std::vector<float>(5000)));
  }

  TEST_CASE("a wide dilation reaches its distant cells") {
    const Device on = device();
    constexpr int length = 700;
    const auto value = [](int x) { return 0 <= x && x < length && x % 7 != 3 ? x + 1 : 0; };
    for (const int dilation : {16, 17, 300}) {
      Input<> input{{1, 1, length}, {}, {}};
      std::vector<float> expected;
      for (int x = 0; x < length; ++x) {
        if (value(x) == 0) continue;
        input.indices.push_back({0, 0, 0, x});
        input.features.push_back(static_cast<float>(value(x)));
        expected.push_back(
            static_cast<float>(value(x - dilation) + value(x) + value(x + dilation)));
      }
      CHECK((features_of(unit_layer<Subm>(on, {1, 1, 3, dilation})(input.on(on))) == expected));
    }
  }

  TEST_CASE("a one-tap kernel with stride 2 keeps every other cell") {
    const Device on = device();
    const Input<> input{4, {{0, 0, 0, 0}, {0, 0, 0, 1}, {0, 0, 0, 2}, {0, 0, 0, 3}}, {1, 2, 3, 4}};
    const auto y = unit_layer<Strided>(on, {1, 1, 1, 2})(input.on(on));
    CHECK((indices_of(y) == std::vector<Index<3>>{{0, 0, 0, 0}, {0, 0, 0, 1}}));
    CHECK((features_of(y) == std::vector<float>{1, 3}));
  }

  TEST_CASE("the bias comes before the ReLU, and NaN passes it") {
    const Device on = device();
    Subm layer(on, {1, 2});
    set_weight(layer, std::vector<float>(54));
    layer.set_bias({on, {2}, {1, -2}});
    const auto y = features_of(layer(Input<>{8, {{0, 1, 1, 1}, {0, 5, 5, 5}}, {7, NAN}}.on(on),
                                     {.activation = spvox::ReLU{}}));
    CHECK(y[0] == 1);
    CHECK(y[1] == 0);
    CHECK(std::isnan(y[2]));
  }

  TEST_CASE("an input that no window covers gives no output") {
    const Device on = device();
    const auto y = Strided(on, {1, 1, 3, 2})(Input<>{8, {{0, 7, 0, 0}}, {1}}.on(on));
    CHECK(y.rows() == 0);
    CHECK((y.shape() == 3));
  }

  TEST_CASE("a one-tap kernel with stride 1 keeps its input's coordinates") {
    const Device on = device();
    const auto x = Input<>{4, {{0, 3, 0, 0}, {0, 1, 0, 0}}, {1, 2}}.on(on);
    const auto y = unit_layer<Strided>(on, {1, 1, 1})(x, {.residual = x});
    CHECK(y.coordinates().same_as(x.coordinates()));
    CHECK((features_of(y) == std::vector<float>{2, 4}));
  }

  TEST_CASE("a group never sees another's values") {
    const Device on = device();
    const auto x = Input<>{4, {{0, 0, 0, 0}}, {NAN, INFINITY, 1, 2}, 4}.on(on);
    CHECK(features_of(unit_layer<Subm>(on, {4, 2, 3, 1, 2})(x))[1] == 3);
    CHECK(features_of(unit_layer<Subm>(on, {4, 4, 3, 1, 4})(x))[2] == 1);
  }

  TEST_CASE("empty samples keep their place in the batch") {
    const Device on = device();
    const auto down = unit_layer<Strided>(on, {1, 1, 2, 2});
    const auto dense = [&](int second_sample) {
      const Input<> input{2, {{0, 1, 1, 1}, {second_sample, 0, 0, 0}}, {5, 7}, 1, 3};
      return down(input.on(on)).dense().to_vector();
    };
    CHECK((dense(2) == std::vector<float>{5, 0, 7}));
    CHECK((dense(1) == std::vector<float>{5, 7, 0}));
  }

  TEST_CASE("layers reject bad options") {
    using spvox::InvalidArgument;
    const Device on = device();
    check_error<InvalidArgument>([&] { return Subm(on, {3, 6, 3, 0}); },
                                 {"spvox::SubMConv3d: dilation must be at least 1, got [0, 0, 0]"});
    check_error<InvalidArgument>([&] { return Subm(on, {1, 1, {3, 4, 3}}); },
                                 {"odd", "3 or 5 on axis y"});
    check_error<InvalidArgument>([&] { return Subm(on, {1, 1, 33}); }, {"32768 taps"});
    check_error<InvalidArgument>([&] { return Subm(on, {1, 1, 5, 1 << 30}); },
                                 {"smaller dilation"});
    check_error<InvalidArgument>([&] { return Subm(on, {6, 4, 3, 1, 3}); },
                                 {"groups", "got 3 for 6 and 4"});
    check_error<InvalidArgument>([&] { return Subm(on, {1 << 15, 1 << 14}); }, {"2^28 weights"});
    check_error<InvalidArgument>([&] { return Subm(on, {0, 1}); }, {"in_channels", "got 0"});
    check_error<InvalidArgument>([&] { return Strided(on, {1, -1}); }, {"out_channels", "got -1"});
    check_error<InvalidArgument>([&] { return Strided(on, {1, 1, 3, 0}); },
                                 {"SparseConv3d: stride"});
    check_error<InvalidArgument>([&] { return Strided(on, {1, 1, 3, 1, -1}); }, {"padding"});
    check_error<InvalidArgument>([&] { return Strided(on, {1, 1, 3, 1, 0, 1, 1, true, 0, 0}); },
                                 {"capacity"});
  }

  TEST_CASE("layers reject operands that do not fit, and work afterwards") {
    using spvox::InvalidArgument;
    const Device on = device();
    const auto x = block_of_ones(2, 32).on(on);
    auto conv = unit_layer<Subm>(on, {32, 4});
    check_error<InvalidArgument>([&] { return Strided(on, {32, 1, {3, 1, 1}})(x); },
                                 {"spans 3 cells on axis z", "at least 3"});
    check_error<InvalidArgument>([&] { return Strided(on, {32, 1, 1, 1, 1 << 30})(x); }, {"2^31"});
    check_error<InvalidArgument>([&] { return Subm(on, {4, 4})(x); }, {"32 channels", "takes 4"});
    check_error<InvalidArgument>([&] { return conv(x, {.residual = x}); }, {"residual has 32"});
    check_error<InvalidArgument>([&] { return conv(x, {.residual = block_of_ones(2, 4).on(on)}); },
                                 {"output's coordinates"});
    check_error<InvalidArgument>(
        [&] { return conv(x, {.norm = spvox::BatchNorm1d<float, Device>(on, {5})}); },
        {"norm has 5 channels"});
    check_error<InvalidArgument>([&] { conv.set_weight(Subm(on, {4, 4}).weight()); },
                                 {"[4, 3, 3, 3, 32], got [4, 3, 3, 3, 4]"});
    check_error<InvalidArgument>([&] { conv.set_bias({on, {4}}); }, {"no bias"});
    CHECK(features_of(conv(x)).front() == 8 * 32);
  }
}

}  // namespace test
