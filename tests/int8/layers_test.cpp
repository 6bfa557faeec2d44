// Layers in int8, their calibration, and their saved ranges.
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/int8_reference.hpp"

namespace test {
namespace {

template <class On>
auto five_layers(const On& on) {
  using Conv = spvox::SubMConv3d<float, On>;
  return spvox::Sequential{Conv(on, {3, 16}),
                           spvox::SparseConv3d<float, On>(on, {16, 32, 3, 2, 1}),
                           spvox::BatchNorm1d<float, On>(on, {32}),
                           spvox::ReLU{},
                           Conv(on, {32, 32, 3, 1, 32}),
                           spvox::Linear<float, On>(on, {32, 16}),
                           spvox::Linear<float, On>(on, {16, 4})};
}

}  // namespace

TEST_SUITE("integers") {
  using spvox::InvalidArgument;

  TEST_CASE_TEMPLATE("a layer gives the bits of an integer loop", T, float, spvox::Half) {
    const Device on = device();
    check_int8_layer<T>(on, 150, 16, 16);
    check_int8_layer<T>(on, 70, 48, 80);
    check_int8_layer<T>(on, 70, 5, 7);
    check_int8_layer<T>(on, 70, 12, 40, 2);
    check_int8_layer<T>(on, 70, 3, 3, 3);
    check_int8_layer<T>(on, 0, 16, 16);
  }

  TEST_CASE("the largest sums are exact") { check_int8_extremes(device()); }

  TEST_CASE("ties go to the even step, and large values to the last") {
    const Device on = device();
    auto layer = unit_layer<spvox::Linear<float, Device>>(on, {1, 1});
    set_weight(layer, {127});
    layer.set_input_range(127);
    spvox::use_int8(layer);
    const spvox::Tensor<float, 2, Device> x(on, {5, 1}, {0.5, 1.5, -2.5, INFINITY, -1e30F});
    CHECK((layer(x).to_vector() == std::vector<float>{0, 254, -254, 127 * 127, -128 * 127}));
    set_weight(layer, {-127});
    CHECK(layer(x).to_vector()[1] == -254);
    spvox::use_int8(layer, false);
    CHECK(layer(x).to_vector()[1] == -190.5);
  }

  TEST_CASE_TEMPLATE("a NaN reaches the rows that it reaches in floating point", T, float,
                     spvox::Half) {
    const Device on = device();
    Random random(94);
    auto input = random_input<T, 3>(random, 12, 200, 20, 2);
    spvox::Sequential model{spvox::SubMConv3d<T, Device>(on, {20, 16}), spvox::ReLU{},
                            spvox::SparseConv3d<T, Device>(on, {16, 8, 2, 2}),
                            spvox::Linear<T, Device>(on, {8, 3})};
    const auto clean = input.template on<T>(on);
    spvox::calibrate(model, std::vector{clean}, {.first_and_last = true});
    input.features[77 * 20 + 19] = NAN;
    const auto expected = nan_places(values_of(model(input.template on<T>(on))));
    REQUIRE(!expected.empty());
    spvox::use_int8(model);
    CHECK((nan_places(values_of(model(input.template on<T>(on)))) == expected));
    CHECK(nan_places(values_of(model(clean))).empty());
  }

  TEST_CASE("a model stays in int8 on another device") {
    const Device on = device();
    const spvox::Cpu cpu{1};
    Random random(93);
    const auto input = random_input<float, 3>(random, 8, 100, 4);
    spvox::Sequential model{spvox::SubMConv3d<float, spvox::Cpu>(cpu, {4, 8}),
                            spvox::Linear<float, spvox::Cpu>(cpu, {8, 3})};
    spvox::calibrate(model, std::vector{input.on(cpu)}, {.first_and_last = true});
    const auto exact = values_of(model.to(on)(input.on(on)));
    spvox::use_int8(model);
    const auto rounded = values_of(model(input.on(cpu)));
    CHECK(relative_error(rounded, exact) > 1e-4);
    CHECK(same_bits(values_of(model.to(on)(input.on(on))), rounded));
    CHECK(same_bits(values_of(spvox::convert_model(model, on)(input.on(on))), rounded));
    CHECK(relative_error(values_of(spvox::convert_model<double>(model, on)(input.on<double>(on))),
                         exact) < 1e-6);
  }

  TEST_CASE("calibration gives the inner layers a range, and measures their error") {
    const Device on = device();
    Random random(95);
    const std::vector scans{random_input<float, 3>(random, 8, 120, 3).on(on),
                            random_input<float, 3>(random, 8, 90, 3).on(on)};
    auto model = five_layers(on);
    const auto exact = values_of(model(scans[0]));
    check_error<InvalidArgument>([&] { spvox::use_int8(model); }, {"no layer has an input range"});
    const auto report = spvox::calibrate(model, scans);
    std::vector<std::string> ranged;
    for (const auto& layer : report) {
      CHECK((layer.range ? layer.error > 1e-3 && layer.error < 2e-2 : layer.error == 0));
      if (layer.range) ranged.push_back(layer.key);
    }
    CHECK((ranged == std::vector<std::string>{"1", "5"}));
    double largest = 0;
    for (const auto& x : scans) {
      for (const double value : values_of(model.layer<0>()(x)))
        largest = std::max(largest, std::abs(value));
    }
    CHECK(report.at(1).range == largest);
    CHECK(same_bits(values_of(model(scans[0])), exact));

    spvox::use_int8(model);
    const auto rounded = values_of(model(scans[0]));
    CHECK(relative_error(rounded, exact) > 0);
    CHECK(relative_error(rounded, exact) < 1e-2);

    const auto saved = through_a_file(spvox::state_dict(model, spvox::WeightLayout::spconv2));
    CHECK(saved.metadata.at("format_version") == "2");
    auto loaded = five_layers(spvox::Cpu{1});
    spvox::load_pretrained(loaded, saved);
    auto moved = loaded.to(on);
    spvox::use_int8(moved);
    CHECK(same_bits(values_of(moved(scans[0])), rounded));
    spvox::load_state_dict(moved, spvox::state_dict(five_layers(on), spvox::WeightLayout::plain));
    CHECK(same_bits(values_of(moved(scans[0])), exact));

    const auto broken =
        scans[0].with_features(tensor_on<float, 2>(on, {120, 3}, std::vector(360, NAN)));
    check_error<InvalidArgument>([&] { return spvox::calibrate(model, std::vector{broken}); },
                                 {"input of '0' holds"});
    check_error<InvalidArgument>([&] { return spvox::calibrate(model, scans, {.skip = {"2"}}); },
                                 {"skip names '2'"});
    check_error<InvalidArgument>([&] { return spvox::calibrate(model, scans, {0}); },
                                 {"percentile", "got 0"});
    check_error<InvalidArgument>([&] { return spvox::calibrate(model, decltype(scans){}); },
                                 {"give it a scan"});
    check_error<InvalidArgument>([&] { model.layer<1>().set_input_range(0); },
                                 {"input_range must be", "got 0"});
    CHECK(same_bits(values_of(model(scans[0])), rounded));
  }

  TEST_CASE("a percentile passes over zeros and outliers, and zeros alone give no range") {
    const Device on = device();
    spvox::Linear<float, Device> layer(on, {2, 2});
    std::vector<float> values(1000);
    std::vector scans{tensor_on<float, 2>(on, {500, 2}, values)};
    CHECK_FALSE(spvox::calibrate(layer, scans, {.first_and_last = true}).at(0).range);
    for (int i = 0; i < 99; ++i) values[i] = -static_cast<float>(i + 1);
    values[99] = 1e6;
    scans.push_back(tensor_on<float, 2>(on, {500, 2}, values));
    spvox::calibrate(layer, scans, {90, true});
    CHECK(layer.input_range() == 90.5F);  // the end of its bin
  }

  TEST_CASE("a range stays with its weight, and a bad one names its key") {
    using Linear = spvox::Linear<float, Device>;
    const Device on = device();
    const auto ranged = [&](int classes, float range) {
      spvox::Sequential model{Linear(on, {2, 3}), Linear(on, {3, classes})};
      model.layer<0>().set_input_range(range);
      model.layer<1>().set_input_range(range);
      return model;
    };
    auto model = ranged(4, 1);
    auto saved = spvox::state_dict(ranged(5, 2), spvox::WeightLayout::spconv2);
    spvox::load_pretrained(model, saved, {.strict = false});
    CHECK(model.layer<0>().input_range() == 2.0F);
    CHECK(model.layer<1>().input_range() == 1.0F);
    saved.tensors.at("0.input_range") = {{}, std::vector{-1.0F}};
    check_error<InvalidArgument>(
        [&] { return spvox::load_pretrained(model, saved, {.strict = false}); },
        {"0.input_range must be", "got -1"});
  }

  TEST_CASE("the widest ranges leave a sum of zero as it is") {
    auto layer = unit_layer<spvox::Linear<float, Device>>(device(), {1, 1});
    set_weight(layer, {1e30F});
    layer.set_input_range(1e30F);
    spvox::use_int8(layer);
    CHECK(layer(spvox::Tensor<float, 2, Device>::zeros(layer.device(), {1, 1})).to_vector()[0] ==
          0);
  }

  TEST_CASE("a sum that could overflow is refused") {
    spvox::SubMConv3d<float, Device> layer(device(), {2500, 1});
    layer.set_input_range(1);
    check_error<InvalidArgument>([&] { spvox::use_int8(layer); }, {"27 taps of 2500 channels"});
  }

  TEST_CASE("weights of format version 2 open whole") {
    spvox::Linear<float, Device> layer(device(), {2, 1});
    spvox::load_state_dict(layer, fixture("weights_v2.safetensors"));
    CHECK((layer.weight().to_vector() == std::vector<float>{1, -2}));
    CHECK((values_of(layer.bias()) == std::vector{0.5}));
    CHECK(layer.input_range() == 6.0F);
  }
}

}  // namespace test
