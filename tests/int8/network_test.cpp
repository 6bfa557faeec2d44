// Files with ranges, against rounding by hand and against spconv's recorded outputs.
#include <spvox/network.hpp>

#include "support/device.hpp"
#include "support/files.hpp"
#include "support/int8_reference.hpp"
#include "support/onnx_file.hpp"

namespace test {
namespace {

template <class T = float>
spvox::Network<T, Device> int8_network(const Device& on, const OnnxFile& file,
                                       bool bounded = false) {
  const Scratch scratch;
  return {on, scratch.write("model.onnx", file.bytes()),
          spvox::NetworkOptions{.bounded = bounded, .int8 = true}};
}

}  // namespace

TEST_SUITE("integers") {
  TEST_CASE("rows that stay in int8 between nodes give what rounding by each reader gives") {
    const Device on = device();
    Random random(96);
    const auto x = random_input<float, 3>(random, 7, 100, 2).on(on);
    OnnxFile file = int8_block();
    std::map<std::string, std::vector<double>> seen;
    const auto fused = int8_network(on, file)(x, [&](const std::string& nodes, const auto& tensor) {
      seen[nodes] = values_of(tensor.values());
    });
    REQUIRE(seen.contains("c+sum+y"));

    // As outputs, they are all written in floating point, and the addition runs alone.
    file.outputs = {"y", "a", "b", "c"};
    const auto apart = int8_network(on, file)(x);
    const auto y = values_of(apart["y"].values());
    const auto a = values_of(apart["a"].values());
    const auto c = values_of(apart["c"].values());
    CHECK(same_bits(values_of(fused["y"].values()), y));
    std::vector<double> rounded_a;
    std::vector<double> sums;
    for (std::size_t i = 0; i < a.size(); ++i) {
      rounded_a.push_back(int8_steps(a[i], 9) * 9.0 / 127);
      sums.push_back(std::max(0.0, rounded_a[i] + int8_steps(c[i], 20) * 20.0 / 127));
    }
    CHECK(relative_error(seen.at("a"), rounded_a) < 1e-6);
    CHECK(relative_error(y, sums) < 1e-6);

    // Two readers that disagree each get their own rounding.
    file.nodes[4].reals["input0_dynamic_range"] = 2;
    file.outputs = {"y", "c"};
    for (std::size_t i = 0; i < a.size(); ++i)
      sums[i] = std::max(0.0, (int8_steps(a[i], 2) * 2.0 + int8_steps(c[i], 20) * 20.0) / 127);
    CHECK(relative_error(values_of(int8_network(on, file)(x)["y"].values()), sums) < 1e-6);
  }

  TEST_CASE("a strided and a linear node give the bits of their layers, under capacities too") {
    const Device on = device();
    Random random(97);
    const auto x = random_input<float, 3>(random, 7, 100, 8).on(on);
    OnnxFile file;
    file.add_convolution("down", "x", {16, 2, 2, 2, 8},
                         {{"stride", {2, 2, 2}}, {"input_spatial_shape", {7, 7, 7}}});
    file.nodes.push_back({"Linear", "head", {"down", file.add_constant("head.w", {4, 16})}});
    file.outputs = {"head"};
    spvox::Sequential model{spvox::SparseConv3d<float, Device>(on, {8, 16, 2, 2}),
                            spvox::Linear<float, Device>(on, {16, 4, false})};
    const auto copy = [&](auto& layer, OnnxFile::Node& node, int outputs) {
      const auto& weight = file.constants.at(node.inputs[1]).values;
      set_weight(layer, weight);
      layer.set_input_range(3);
      node.words = {{"precision", "int8"}};
      node.reals = {{"input_dynamic_range", 3}};
      node.lists = {{"weight_dynamic_ranges", spvox::detail::weight_ranges("", weight, outputs)}};
    };
    copy(model.layer<0>(), file.nodes[0], 16);
    copy(model.layer<1>(), file.nodes[1], 4);
    model.layer<0>().set_bias(tensor_on<float, 1>(on, {16}, file.constants.at("down.b").values));
    spvox::use_int8(model);
    const auto expected = values_of(model(x));
    CHECK(same_bits(values_of(int8_network(on, file)(x)["head"].values()), expected));

    const auto bounded = int8_network(on, file, true);
#ifdef TEST_ON_CUDA
    spvox::Graph graph(on, [=] { return bounded(x); });
    auto values = values_of(graph.replay()["head"].values());
#else
    auto values = values_of(bounded(x)["head"].values());
#endif
    values.resize(expected.size());
    CHECK(same_bits(values, expected));
  }

  TEST_CASE("a NaN passes the rows that stay in int8, and their sums") {
    const Device on = device();
    Random random(98);
    auto input = random_input<float, 3>(random, 7, 100, 2);
    input.features[51] = NAN;
    for (const std::string addend : {"a", "stem"}) {
      for (const auto& outputs : {std::vector<std::string>{"y"}, {"y", "c"}}) {
        OnnxFile file = int8_block();
        file.nodes[4].inputs[0] = addend;
        file.outputs = outputs;
        const auto seen_by = [&](const auto& network) {
          std::map<std::string, std::vector<std::size_t>> seen;
          static_cast<void>(
              network(input.on(on), [&](const std::string& nodes, const auto& tensor) {
                seen[nodes] = nan_places(values_of(tensor.values()));
              }));
          return seen;
        };
        const auto expected =
            seen_by(spvox::Network<float, Device>(on, Scratch().write("a.onnx", file.bytes())));
        REQUIRE(!expected.at("b").empty());
        CHECK((seen_by(int8_network(on, file)) == expected));
      }
    }
  }

  TEST_CASE("a bad range names its node") {
    const Device on = device();
    const auto check = [&](const auto& change, const std::vector<std::string>& parts) {
      OnnxFile file = int8_block();
      change(file.nodes);
      check_error<spvox::FileError>([&] { return int8_network(on, file); }, parts);
    };
    check([](auto& nodes) { nodes[2].reals.clear(); }, {"'b'", "lacks", "input_dynamic_range"});
    check([](auto& nodes) { nodes[1].reals.begin()->second = 0; }, {"'a'", "got 0"});
    check([](auto& nodes) { nodes[3].lists.begin()->second[7] = NAN; },
          {"'c'", "weight_dynamic_ranges"});
    check([](auto& nodes) { nodes[3].lists.begin()->second.pop_back(); },
          {"'c'", "16 floats, got 15"});
    check([](auto& nodes) { nodes[4].reals.begin()->second = INFINITY; }, {"'sum'", "input0"});
    OnnxFile deep = int8_block();
    deep.add_convolution("deep", "c", {16, 17, 17, 17, 16}, {{"subm", {1}}});
    deep.nodes.back().words = deep.nodes[1].words;
    deep.nodes.back().reals = deep.nodes[1].reals;
    deep.nodes.back().lists = deep.nodes[1].lists;
    deep.outputs = {"deep"};
    check_error<spvox::FileError>([&] { return int8_network(on, deep); }, {"'deep'", "4913 taps"});
    check_error<spvox::FileError>([&] { return int8_network(on, every_node()); },
                                  {"no node whose precision is int8"});
    check_error<spvox::InvalidArgument>([&] { return int8_network<double>(on, int8_block()); },
                                        {"float or Half"});
  }
}

TEST_SUITE("spconv_onnx" * doctest::skip(data_folder().empty())) {
  TEST_CASE_TEMPLATE("NVIDIA's ranges give spconv's map of rounded values", T, float, spvox::Half) {
    const Device on = device();
    const auto input = recorded("../onnx/input").tensors;
    const spvox::Network<T, Device> network(on, data_folder() / "onnx/backbone_int8.onnx",
                                            spvox::NetworkOptions{.int8 = true});
    const spvox::SparseTensor<T, 3, Device> x(input.at("features").to<T, 2>(on),
                                              input.at("indices").to<int, 2>(on), {41, 96, 128});
    // One value that rounds the other way spreads; floating point would be 0.54 away.
    const auto expected = recorded("../onnx/expected_int8").tensors.at("40").values<float>();
    CHECK(relative_error(values_of(network(x)["40"].values()), expected) < 6e-2);
  }
}

}  // namespace test
