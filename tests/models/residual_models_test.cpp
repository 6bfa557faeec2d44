// bench/peers/compare_models.py checks these models against spconv. Here they are rebuilt from
// their state dicts, layer by layer and unfused.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

constexpr auto layout = spvox::WeightLayout::spconv2;

/// Runs the layers of a state dict by their keys.
struct ByKey {
  using Sparse = spvox::SparseTensor<float, 3, Device>;

  spvox::StateDict dict;

  /// Gives `model` norms that all differ.
  template <class Model>
  explicit ByKey(Model& model) : dict(spvox::state_dict(model, layout)) {
    Random random(30);
    for (auto& [key, tensor] : dict.tensors) {
      if (tensor.shape().size() != 1) continue;
      auto values = random.values(tensor.shape()[0]);
      for (float& value : values) value += key.ends_with("var") || key.ends_with("weight") ? 2 : 0;
      tensor = {tensor.shape(), values};
    }
    spvox::load_state_dict(model, dict, layout);
  }

  template <template <int> class Options, class... Target>
  [[nodiscard]] Sparse conv(const std::string& key, Options<3> options, const Sparse& x,
                            const Target&... target) const {
    options.in_channels = x.channels();
    spvox::Convolution<Options, float, 3, Device> layer(x.device(), options);
    spvox::load_state_dict(layer, dict, layout, key);
    return layer(x, target...);
  }

  [[nodiscard]] Sparse subm(const std::string& key, int channels, int kernel, bool bias,
                            const Sparse& x) const {
    return conv<spvox::SubMConvOptions>(
        key, {.out_channels = channels, .kernel_size = kernel, .bias = bias}, x);
  }

  [[nodiscard]] Sparse norm(const std::string& key, const Sparse& x) const {
    spvox::BatchNorm1d<float, Device> layer(x.device(), {.channels = x.channels(), .eps = 1e-3});
    spvox::load_state_dict(layer, dict, layout, key);
    return layer(x);
  }

  [[nodiscard]] Sparse finish(const std::string& key, const Sparse& x) const {
    return spvox::ReLU{}(norm(key, x));
  }

  [[nodiscard]] Sparse down(const std::string& key, spvox::SparseConvOptions<3> options,
                            const Sparse& x) const {
    options.bias = false;
    return finish(key + ".1", conv<spvox::SparseConvOptions>(key + ".0", options, x));
  }

  [[nodiscard]] Sparse block(const std::string& key, int channels, bool bias,
                             const Sparse& x) const {
    const Sparse y = finish(key + ".bn1", subm(key + ".conv1", channels, 3, bias, x));
    const Sparse shortcut =
        channels == x.channels()
            ? x
            : norm(key + ".proj.1", subm(key + ".proj.0", channels, 1, false, x));
    return spvox::ReLU{}(
        spvox::add(norm(key + ".bn2", subm(key + ".conv2", channels, 3, bias, y)), shortcut));
  }
};

}  // namespace

TEST_SUITE("nn") {
  TEST_CASE("VoxelResBackBone8x is its layers under the original's keys") {
    const Device on = device();
    Random random(31);
    const auto x = random_input<float, 3>(random, {41, 8, 8}, 25, 5).on(on);
    spvox::VoxelResBackBone8x<float, Device> model(on, {.shape = x.shape()});
    const ByKey by(model);

    auto y = by.finish("conv_input.1", by.subm("conv_input.0", 16, 3, false, x));
    y = by.block("conv1.1", 16, true, by.block("conv1.0", 16, true, y));
    for (const int n : {2, 3, 4}) {
      const std::string key = "conv" + std::to_string(n);
      y = by.down(key + ".0", {0, 8 << n, 3, 2, {n == 4 ? 0 : 1, 1, 1}}, y);
      y = by.block(key + ".2", 8 << n, true, by.block(key + ".1", 8 << n, true, y));
    }
    y = by.down("conv_out", {0, 128, {3, 1, 1}, {2, 1, 1}}, y);

    const auto actual = model(x);
    REQUIRE((cells_of(actual.coordinates()) == cells_of(y.coordinates())));
    CHECK(std::ranges::max(values_of(y)) > 0);
    CHECK(relative_error(values_of(actual), values_of(y)) < 1e-5);
  }

  TEST_CASE("SpUNet is its layers under the original's keys, with or without capacities") {
    const Device on = device();
    Random random(32);
    const auto x = random_input<float, 3>(random, 12, 200, 3, 2).on(on);
    spvox::SpUNetOptions options{3, 5, 8, {12, 16, 20, 24}, {1, 2, 2, 1}};
    spvox::SpUNet<float, Device> model(on, options);
    const ByKey by(model);
    const auto up = [&](const std::string& key, int channels, const auto& coarse,
                        const auto& skip) {
      const auto fine = by.conv<spvox::SparseInverseConvOptions>(
          key + ".0", {0, channels, 2, 1, false}, coarse, skip.coordinates());
      return spvox::concatenate(by.finish(key + ".1", fine), skip);
    };

    const auto top = by.finish("conv_input.1", by.subm("conv_input.0", 8, 5, false, x));
    const auto middle = by.block("enc.0.block0", 12, false, by.down("down.0", {0, 12, 2, 2}, top));
    auto y = by.block("enc.1.block0", 16, false, by.down("down.1", {0, 16, 2, 2}, middle));
    y = up("up.1", 20, by.block("enc.1.block1", 16, false, y), middle);
    y = by.block("dec.1.block1", 20, false, by.block("dec.1.block0", 20, false, y));
    y = by.subm("final", 5, 1, true, by.block("dec.0.block0", 24, false, up("up.0", 24, y, top)));

    const auto scores = model(x);
    CHECK(scores.coordinates().same_as(x.coordinates()));
    CHECK(relative_error(values_of(scores), values_of(y)) < 1e-5);

    options.capacities = {300, 100};
    spvox::SpUNet<float, Device> bounded(on, options);
    spvox::load_state_dict(bounded, by.dict, layout);
    CHECK(same_bits(values_of(bounded.to(on)(x)), values_of(scores)));
    CHECK_NOTHROW(bounded(x).coordinates().check());
    options.capacities = {300, 2};
    const auto overflowed = decltype(model)(on, options)(x);
    for (const auto& result : {overflowed, spvox::add(scores, overflowed)}) {
      check_error<spvox::CapacityError>([&] { result.coordinates().check(); },
                                        {"on the grid [3, 3, 3]", "capacity is 2"});
    }
    CHECK_NOTHROW(x.coordinates().check());
    options.blocks.pop_back();
    check_error<spvox::InvalidArgument>([&] { return decltype(model)(on, options); },
                                        {"spvox::SpUNet", "[1, 2, 2]"});
  }
}

}  // namespace test
