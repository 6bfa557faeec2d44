// Checkpoints as other projects save them. Only the host takes part in reading one.

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {
namespace {

using Substitutions = std::vector<std::pair<std::string, std::string>>;

/// The first substitution whose pattern starts a key applies to it.
spvox::StateDict saved_as(const spvox::StateDict& own, const std::string& prefix,
                          const Substitutions& substitutions) {
  spvox::StateDict saved{{{"dense_head.conv_out.0.weight", {{1}, std::vector{1.0F}}}}};
  for (const auto& [key, tensor] : own.tensors) {
    std::string renamed = key;
    for (const auto& [ours, theirs] : substitutions) {
      if (!key.starts_with(ours)) continue;
      renamed = theirs + key.substr(ours.size());
      break;
    }
    saved.tensors.emplace(prefix + renamed, tensor);
  }
  return saved;
}

bool same_tensors(const spvox::StateDict& a, const spvox::StateDict& b) {
  return std::ranges::equal(a.tensors, b.tensors, [](const auto& x, const auto& y) {
    return x.first == y.first && std::ranges::equal(x.second.bytes(), y.second.bytes());
  });
}

}  // namespace

TEST_SUITE("pretrained") {
  using spvox::WeightLayout;
  using Subm = spvox::SubMConv3d<float, spvox::Cpu>;

  TEST_CASE("each layout puts the values where its spconv did") {
    const spvox::Cpu cpu{1};
    const auto output = [&](WeightLayout layout, int kernel, int inputs,
                            const std::vector<std::int64_t>& shape, int first, int step) {
      std::vector<float> values(std::size_t{2} * inputs * kernel * kernel * kernel);
      for (int i = 0; i < 2 * inputs; ++i)
        values[first + i / inputs * step + i % inputs] = 1.0F + i;
      Subm conv(cpu, {inputs, 2, kernel, 1, 1, false});
      spvox::load_state_dict(conv, {{{"weight", {shape, values}}}}, layout);
      CHECK((spvox::state_dict(conv, layout).tensors.at("weight").values<float>() == values));
      std::vector<float> first_channel(inputs);
      first_channel[0] = 1;
      return features_of(conv(Input<>{5, {{0, 2, 2, 2}}, first_channel, inputs}.on(cpu)));
    };
    using Values = std::vector<float>;
    CHECK((output(WeightLayout::spconv2_0, 3, 2, {3, 3, 3, 2, 2}, 52, 2) == Values{1, 3}));
    CHECK((output(WeightLayout::spconv1, 3, 2, {3, 3, 3, 2, 2}, 52, 2) == Values{1, 2}));
    CHECK((output(WeightLayout::spconv2_0, 1, 3, {1, 1, 1, 2, 3}, 0, 3) == Values{1, 2}));
    CHECK((output(WeightLayout::spconv2_1, 5, 3, {5, 5, 5, 2, 3}, 372, 3) == Values{1, 4}));
    CHECK((output(WeightLayout::spconv2_1, 3, 3, {2, 3, 3, 3, 3}, 39, 81) == Values{1, 4}));
    CHECK((output(WeightLayout::spconv2_1, 1, 3, {2, 1, 1, 1, 3}, 0, 3) == Values{1, 2}));
    CHECK((output(WeightLayout::plain, 1, 3, {2, 1, 1, 1, 3}, 0, 3) == Values{1, 4}));
  }

  TEST_CASE("one backbone loads from the keys of three projects, in the layout of its shapes") {
    using Model = spvox::VoxelResBackBone8x<float, spvox::Cpu>;
    const spvox::Cpu cpu{1};
    Model source(cpu, {.seed = 1});
    const auto is_block_bias = [](const auto& item) {
      return item.first.ends_with("conv1.bias") || item.first.ends_with("conv2.bias");
    };
    auto expected = spvox::state_dict(source, WeightLayout::plain);
    for (auto& item : expected.tensors) {
      const auto shape = item.second.shape();
      if (is_block_bias(item)) item.second = {shape, std::vector<float>(shape[0])};
    }
    spvox::load_state_dict(source, expected);

    const std::string layer = "encoder_layers.encoder_layer";
    const Substitutions mmdetection3d{{"conv1.", layer + "1."},     {"conv2.0.", layer + "1.2."},
                                      {"conv2.1.", layer + "2.0."}, {"conv2.2.", layer + "2.1."},
                                      {"conv3.0.", layer + "2.2."}, {"conv3.1.", layer + "3.0."},
                                      {"conv3.2.", layer + "3.1."}, {"conv4.0.", layer + "3.2."},
                                      {"conv4.1.", layer + "4.0."}, {"conv4.2.", layer + "4.1."}};
    const Substitutions centerpoint{{"conv2.0.", "conv2."},   {"conv2.1.", "conv2.3."},
                                    {"conv2.2.", "conv2.4."}, {"conv3.0.", "conv3."},
                                    {"conv3.1.", "conv3.3."}, {"conv3.2.", "conv3.4."},
                                    {"conv4.0.", "conv4."},   {"conv4.1.", "conv4.3."},
                                    {"conv4.2.", "conv4.4."}, {"conv_out.", "extra_conv."}};
    for (const auto& [prefix, names, layout] :
         {std::tuple("backbone_3d.", Substitutions{}, WeightLayout::spconv2),
          {"pts_middle_encoder.", mmdetection3d, WeightLayout::spconv1},
          {"module.backbone.", centerpoint, WeightLayout::spconv2_0}}) {
      auto saved = saved_as(spvox::state_dict(source, layout), prefix, names);
      const bool unbiased = layout == WeightLayout::spconv1;
      if (unbiased) std::erase_if(saved.tensors, is_block_bias);
      Model model(cpu);
      const spvox::LoadReport report = spvox::load_pretrained(model, saved);
      CHECK(report.prefix == prefix);
      CHECK((report.layout == layout));
      CHECK(report.zeroed.size() == (unbiased ? 16 : 0));
      CHECK(same_tensors(spvox::state_dict(model, WeightLayout::plain), expected));
    }

    auto damaged = expected;
    damaged.tensors.erase("conv3.1.conv2.bias");
    check_error<spvox::StateDictError>([&] { return spvox::load_pretrained(source, damaged); },
                                       {"1 missing [conv3.1.conv2.bias]"});
  }

  TEST_CASE("VoxelBackBone8x loads from mmdetection3d") {
    using Model = spvox::VoxelBackBone8x<float, spvox::Cpu>;
    const auto own = spvox::state_dict(Model(spvox::Cpu{1}, {.seed = 1}), WeightLayout::spconv2);
    Substitutions names;
    for (const char* stage : {"1.", "2.", "3.", "4."})
      names.emplace_back(std::string("conv") + stage,
                         std::string("encoder_layers.encoder_layer") + stage);
    Model model(spvox::Cpu{1});
    spvox::load_pretrained(model, saved_as(own, "middle_encoder.", names));
    CHECK(same_tensors(spvox::state_dict(model, WeightLayout::spconv2), own));
  }

  TEST_CASE("what the file leaves open, the caller must say") {
    const spvox::Cpu cpu{1};
    std::vector model{Subm(cpu, {4, 4, 3}), Subm(cpu, {4, 6, 1})};
    const std::vector source{Subm(cpu, {.in_channels = 4, .out_channels = 4, .seed = 1}),
                             Subm(cpu, {4, 6, 1, 1, 1, true, 2})};
    const auto before = spvox::state_dict(model, WeightLayout::plain);
    const auto wanted = spvox::state_dict(source, WeightLayout::plain);
    auto saved = saved_as(wanted, "student.", {});
    using spvox::InvalidArgument;
    check_error<InvalidArgument>([&] { return spvox::load_pretrained(model, saved); },
                                 {"both spconv2 and plain", "student.1.weight", "name the layout"});
    saved.tensors.merge(saved_as(before, "teacher.", {}).tensors);
    check_error<InvalidArgument>(
        [&] { return spvox::load_pretrained(model, saved, {WeightLayout::plain}); },
        {"'student.' and 'teacher.'"});
    CHECK(same_tensors(spvox::state_dict(model, WeightLayout::plain), before));
    spvox::load_pretrained(model, saved, {WeightLayout::plain, "student"});
    CHECK(same_tensors(spvox::state_dict(model, WeightLayout::plain), wanted));

    std::vector square{Subm(cpu, {4, 4, 3})};
    const auto ambiguous = saved_as(spvox::state_dict(square, WeightLayout::spconv2_0), "a.", {});
    check_error<InvalidArgument>([&] { return spvox::load_pretrained(square, ambiguous); },
                                 {"both spconv1 and spconv2.0"});
  }

  TEST_CASE("a load that is not strict reports what it left") {
    const spvox::Cpu cpu{1};
    std::vector model{Subm(cpu, {4, 8}), Subm(cpu, {8, 5})};
    const auto kept = model[1].weight().to_vector();
    const std::vector source{Subm(cpu, {4, 8, 3, 1, 1, true, 1}), Subm(cpu, {8, 6, 3, 1, 1, false}),
                             Subm(cpu, {6, 6, 3, 1, 1, false})};
    const auto saved = saved_as(spvox::state_dict(source, WeightLayout::spconv1), "net.", {});
    CHECK_THROWS_AS(spvox::load_pretrained(model, saved), spvox::StateDictError);
    const auto left = spvox::load_pretrained(model, saved, {.strict = false}).left;
    using Keys = std::vector<std::string>;
    CHECK((left.missing == Keys{"net.1.bias"}));
    CHECK((left.misshapen == Keys{"net.1.weight"}));
    CHECK((left.unused == Keys{"net.2.weight"}));
    CHECK((model[0].weight().to_vector() == source[0].weight().to_vector()));
    CHECK((model[1].weight().to_vector() == kept));
    CHECK_THROWS_AS(spvox::load_pretrained(model, saved, {.prefix = "other", .strict = false}),
                    spvox::StateDictError);
  }
}

}  // namespace test
