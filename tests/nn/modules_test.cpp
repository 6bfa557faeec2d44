// Bare parameters, names in a Sequential, and moving models.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

template <class T, class On>
struct Gated {
  spvox::Parameter<T, 2, On> gamma;
  spvox::Sequential<spvox::SubMConv3d<T, On>, spvox::BatchNorm1d<T, On>, spvox::ReLU> body;
  std::vector<spvox::Linear<T, On>> heads;
  std::optional<spvox::LayerNorm<T, On>> norm;
  spvox::SiLU gate;
  std::vector<double> factors;

  [[nodiscard]] auto operator()(const auto& x) const {
    const auto y = spvox::multiply(body(x), spvox::broadcast(gamma.beside(x), x));
    return spvox::scale(gate(norm.value()(heads[0](y))), factors[0]);
  }

  void for_each_member(auto&& visit) {
    visit("gamma", gamma);
    visit("body", body);
    visit("heads", heads);
    visit("norm", norm);
  }
};

template <class On>
struct BuiltOnDevice {
  explicit BuiltOnDevice(const On& on) : layer(on, {2, 2}) {}

  spvox::Linear<float, On> layer;

  void for_each_member(auto&& visit) { visit("layer", layer); }
};

}  // namespace

TEST_SUITE("nn") {
  TEST_CASE("a model of one's own is named, saved and moved in one call") {
    using spvox::Cpu;
    using spvox::Named;
    const Cpu cpu{1};
    const Device on = device();
    Random random(93);
    const Gated<float, Cpu> source{
        {cpu, {{1, 4}, 1, 0.5}},
        spvox::Sequential{Named("conv", spvox::SubMConv3d<float, Cpu>(cpu, {2, 4})),
                          Named("bn", random_norm<float>(random, cpu, 4)),
                          Named("relu", spvox::ReLU{})},
        {{cpu, {4, 3}}},
        spvox::LayerNorm<float, Cpu>(cpu, {3}),
        {},
        {0.1}};
    const auto input = random_input<spvox::Half, 3>(random, 4, 20, 2);
    const auto expected = values_of(source(input.on(cpu)));
    const Gated<spvox::Half, Device> half = spvox::convert_model<spvox::Half>(source, on);
    CHECK(relative_error(values_of(half(input.on<spvox::Half>(on))), expected) < 5e-3);
    Gated<float, Device> model = spvox::convert_model<float>(half, on);
    CHECK(relative_error(values_of(model(input.on(on))), expected) < 1e-5);

    auto dict = spvox::state_dict(model, spvox::WeightLayout::minkowski);
    for (const char* key : {"gamma", "body.conv.kernel", "body.bn.bn.running_var",
                            "heads.0.linear.bias", "norm.weight"})
      CHECK(dict.tensors.contains(key));
    dict.tensors.at("gamma") = {{1, 4}, std::vector<float>{1, 2, 3, 4}};
    spvox::load_state_dict(model, dict);
    CHECK((model.gamma.weight().to_vector() == std::vector<float>{1, 2, 3, 4}));
    CHECK(spvox::state_dict(model.body.to(cpu), spvox::WeightLayout::plain)
              .tensors.contains("bn.bias"));
    check_error<spvox::InvalidArgument>(
        [] { return spvox::Sequential{Named("a", spvox::ReLU{}), Named("a", spvox::GELU{})}; },
        {"[a, a]"});

    BuiltOnDevice<Cpu> built(cpu);
    set_weight(built.layer, {1, 2, 3, 4});
    CHECK((spvox::convert_model(built, on).layer.weight().to_vector() ==
           std::vector<float>{1, 2, 3, 4}));
  }

  TEST_CASE("MinkUNet loads TorchSparse's keys and taps, and takes cells anywhere") {
    const Device on = device();
    const spvox::MinkUNetOptions options{2,      3,      4,
                                         {8, 4}, {1, 1}, spvox::MinkUNetOrigin::torchsparse};
    spvox::MinkUNet<float, Device> model(on, options);
    auto saved = spvox::state_dict(model, spvox::WeightLayout::torchsparse);
    saved.metadata.clear();
    saved.tensors.emplace("point_transforms.0.0.bias", saved.tensors.at("classifier.0.bias"));
    CHECK((saved.tensors.at("stage1.1.downsample.0.kernel").shape() ==
           std::vector<std::int64_t>{4, 8}));
    CHECK(saved.tensors.contains("up1.1.0.net.4.running_var"));
    // Tap 1 is a step on x in an odd kernel, and on z in an even one.
    for (const char* key : {"stem.3.kernel", "stage1.0.net.0.kernel"}) {
      auto values = saved.tensors.at(key).values<float>();
      values[16] = 7;
      saved.tensors.at(key) = {saved.tensors.at(key).shape(), values};
    }
    CHECK((spvox::load_pretrained(model, saved).layout == spvox::WeightLayout::torchsparse));
    const auto own = spvox::state_dict(model, spvox::WeightLayout::plain).tensors;
    CHECK(own.at("stem.3.weight").values<float>()[9 * 4] == 7);
    CHECK(own.at("stage1.0.net.0.weight").values<float>()[4] == 7);

    Random random(94);
    const auto input = random_input<float, 3>(random, 7, 60, 2);
    auto shifted = input.cells().indices;
    for (std::size_t i = 0; i < shifted.size(); ++i) shifted[i] -= i % 4 == 0 ? 0 : 1000;
    const auto x = input.on(on);
    const spvox::Coordinates anywhere(spvox::Tensor<int, 2, Device>(on, {60, 4}, shifted),
                                      spvox::NoGrid<3>{});
    CHECK(same_bits(values_of(spvox::convert_model(model, on)(decltype(x)(x.features(), anywhere))),
                    values_of(model(x))));
  }
}

}  // namespace test
