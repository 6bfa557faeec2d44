#include <numeric>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

struct Block {
  spvox::SubMConv3d<float, Device> conv;
  spvox::Sequential<spvox::ReLU, spvox::BatchNorm1d<float, Device>> tail;

  Block(const Device& on, std::uint64_t seed)
      : conv(on, {.in_channels = 2, .out_channels = 3, .seed = seed}), tail({}, {on, {3}}) {}

  template <class Visit>
  void for_each_member(Visit&& visit) {
    visit("conv", conv);
    visit("tail", tail);
  }
};

}  // namespace

TEST_SUITE("nn") {
  using spvox::WeightLayout;
  using Keys = std::vector<std::string>;

  TEST_CASE("both checkpoint layouts load the same weights") {
    std::vector<float> out_first(243);
    std::iota(out_first.begin(), out_first.end(), 1.0F);
    std::vector<float> out_last(243);
    for (int i = 0; i < 243; ++i) out_last[i % 81 * 3 + i / 81] = out_first[i];
    for (const auto layout : {WeightLayout::spconv1, WeightLayout::spconv2}) {
      const auto& stored = layout == WeightLayout::spconv1 ? out_last : out_first;
      spvox::SubMConv3d<float, Device> conv(device(), {3, 3, 3, 1, 1, false});
      spvox::load_state_dict(conv, {{{"weight", {{3, 3, 3, 3, 3}, stored}}}}, layout);
      const auto y = conv(Input<>{3, {{0, 1, 1, 1}}, {0, 1, 0}, 3}.on(conv.device()));
      CHECK((features_of(y) == std::vector<float>{41, 122, 203}));
      CHECK((conv.weight().to_vector() == out_first));
      CHECK((spvox::state_dict(conv, layout).tensors.at("weight").values<float>() == stored));
    }
  }

  TEST_CASE("spconv 2 stores a one-tap layer of stride 1 transposed") {
    const Device on = device();
    const spvox::StateDict dict{
        {{"weight", {{3, 1, 1, 1, 2}, std::vector<float>{1, 2, 3, 4, 5, 6}}}}};
    const auto output = [&](auto conv) {
      spvox::load_state_dict(conv, dict, WeightLayout::spconv2);
      return features_of(conv(Input<>{2, {{0, 0, 0, 0}}, {1, 0}, 2}.on(on)));
    };
    using Strided = spvox::SparseConv3d<float, Device>;
    CHECK((output(spvox::SubMConv3d<float, Device>(on, {2, 3, 1, 1, 1, false})) ==
           std::vector<float>{1, 2, 3}));
    CHECK((output(Strided(on, {2, 3, 1, 1, 0, 1, 1, false})) == std::vector<float>{1, 2, 3}));
    CHECK((output(Strided(on, {2, 3, 1, 2, 0, 1, 1, false})) == std::vector<float>{1, 3, 5}));
  }

  TEST_CASE("a model loads from under a prefix, and its copies stay as they were") {
    const Block source(device(), 1);
    spvox::StateDict dict{{{"module.head.weight", {{1}, std::vector{1.0F}}}}};
    Keys keys;
    for (const auto& [key, tensor] : spvox::state_dict(source, WeightLayout::spconv1).tensors) {
      dict.tensors.emplace("module.backbone." + key, tensor);
      keys.push_back(key);
    }
    CHECK((keys == Keys{"conv.bias", "conv.weight", "tail.1.bias", "tail.1.num_batches_tracked",
                        "tail.1.running_mean", "tail.1.running_var", "tail.1.weight"}));
    for (const char* prefix : {"module.backbone.", "module.backbone"}) {
      Block target(device(), 2);
      const Block copy = target;
      spvox::load_state_dict(target, dict, WeightLayout::spconv1, prefix);
      CHECK((target.conv.weight().to_vector() == source.conv.weight().to_vector()));
      CHECK((copy.conv.weight().to_vector() != source.conv.weight().to_vector()));
    }
  }

  TEST_CASE("saved weights name their format and layout") {
    Block model(device(), 1);
    auto dict = through_a_file(spvox::state_dict(model, WeightLayout::spconv1));
    CHECK((dict.metadata == std::map<std::string, std::string>{{"format", "spvox-weights"},
                                                               {"format_version", "2"},
                                                               {"weight_layout", "spconv1"}}));
    CHECK((spvox::recorded_layout(dict) == WeightLayout::spconv1));
    CHECK(!spvox::recorded_layout({.metadata = {{"format", "pt"}}}));
    dict.tensors.emplace("conv.max_num_voxels_during_training", dict.tensors.at("conv.bias"));
    Block other(device(), 2);
    spvox::load_state_dict(other, dict);
    CHECK((other.conv.weight().to_vector() == model.conv.weight().to_vector()));
    check_error<spvox::InvalidArgument>([&] { spvox::load_state_dict(other, {dict.tensors}); },
                                        {"give a WeightLayout"});
    const auto load = [&] { spvox::load_state_dict(model, dict, WeightLayout::spconv2); };
    check_error<spvox::InvalidArgument>(load, {"saved in the layout spconv1, not spconv2"});
    dict.metadata["format_version"] = "3";
    check_error<spvox::InvalidArgument>(load, {"format version '3'"});
  }

  TEST_CASE("a dump holds each tensor of a pass once, and says which layer took it") {
    const auto x = block_of_ones(2).on(device());
    const auto down = unit_layer<spvox::SparseConv3d<float, Device>>(
        x.device(), {1, 1, 2, 2, 0, 1, 1, false, 0, 5});
    const auto y = down(x);
    const auto both = spvox::concatenate(y, y);
    spvox::LayerDump dump;
    dump("down", down, x, y);
    dump("next", spvox::ReLU{}, y, spvox::ReLU{}(y));
    dump("wide", spvox::ReLU{}, both, spvox::SparseGlobalMaxPool{}(both));
    check_error<spvox::InvalidArgument>([&] { dump("down", down, x, y); },
                                        {"already has the layer 'down'"});
    const auto dict = through_a_file(dump.dict());
    CHECK(dict.tensors.size() == 9);
    CHECK(dict.metadata.at("layers") == "down,next,wide");
    CHECK(dict.metadata.at("next.input") == "down");
    CHECK(dict.metadata.at("wide.input") == "wide.input");
    CHECK((dict.tensors.at("wide.input.features").values<float>() == std::vector<float>{8, 8}));
    CHECK((dict.tensors.at("down.indices").values<int>() == std::vector{0, 0, 0, 0}));
  }

  TEST_CASE("a model borrows parameters without a copy, and keeps their owner alive") {
    using Vector = spvox::Tensor<float, 1, Device>;
    const Device on = device();
    auto owner = std::make_shared<Vector>(on, spvox::Shape<1>{3}, std::vector<float>{2, 3, 5});
    const std::weak_ptr watched = owner;
    float* const memory = owner->data();
    const auto x = tensor_on<float, 2>(on, {1, 2}, {1, 10});
    {
      spvox::Sequential net{spvox::Linear<float, Device>(on, {2, 1, false}),
                            spvox::BatchNorm1d<float, Device>(on, {1, 0})};
      const auto all = Vector::borrow(on, {3}, memory, std::exchange(owner, nullptr));
      const auto borrow = [&](const char* key, const auto& values) {
        spvox::borrow_parameter(net, key, values);
      };
      borrow("0.weight", all.slice(0, 2).reshape<2>({1, 2}));
      borrow("1.bias", all.slice(2, 3));
      CHECK(net.layer<0>().weight().data() == memory);
      CHECK(values_of(net(x))[0] == 37);

      all.copy_from({1, 1, 5});
      borrow("0.weight", net.layer<0>().weight());
      check_error<spvox::InvalidArgument>([&] { borrow("0.weight", all); },
                                          {"0.weight must be F32[1, 2], got F32[3]"});
      check_error<spvox::InvalidArgument>([&] { borrow("0.bias", all); }, {"no tensor '0.bias'"});
      CHECK(values_of(net(x))[0] == 16);
      CHECK_FALSE(watched.expired());
    }
    CHECK(watched.expired());
  }

  TEST_CASE("optional members and ranges of members have keys") {
    using Conv = spvox::SubMConv3d<float, Device>;
    const Conv conv(device(), {1, 1, 1, 1, 1, false});
    std::vector<std::optional<Conv>> model{conv, std::nullopt, conv};
    Keys keys;
    for (const auto& item : spvox::state_dict(model, WeightLayout::spconv2).tensors)
      keys.push_back(item.first);
    CHECK((keys == Keys{"0.weight", "2.weight"}));
    check_error<spvox::StateDictError>(
        [&] { spvox::load_state_dict(model, {}, WeightLayout::spconv2); },
        {"missing [0.weight, 2.weight]"});
  }

  TEST_CASE("a state dict that does not fit is reported by key and changes nothing") {
    Block model(device(), 1);
    const auto before = model.conv.weight().to_vector();
    auto dict = spvox::state_dict(Block(device(), 2), WeightLayout::spconv2);
    dict.tensors.erase("tail.1.running_var");
    dict.tensors.erase("tail.1.num_batches_tracked");
    dict.tensors.at("tail.1.bias") = {{4}, std::vector<float>(4)};
    dict.tensors.at("tail.1.weight") = {{3}, std::vector<int>(3)};
    dict.tensors.emplace("extra", dict.tensors.at("conv.bias"));
    const auto load = [&] { spvox::load_state_dict(model, dict, WeightLayout::spconv2); };
    check_error<spvox::StateDictError>(load, {"missing [tail.1.running_var]", "unused [extra]",
                                              "tail.1.bias is F32[4] but should be F32[3]"});
    try {
      load();
    } catch (const spvox::StateDictError& error) {
      CHECK((error.keys().missing == Keys{"tail.1.running_var"}));
      CHECK((error.keys().unused == Keys{"extra"}));
      CHECK((error.keys().misshapen == Keys{"tail.1.weight", "tail.1.bias"}));
    }
    CHECK((model.conv.weight().to_vector() == before));
  }
}

}  // namespace test
