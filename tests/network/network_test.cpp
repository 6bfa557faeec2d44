// Networks from files, against the operators and against spconv's recorded outputs.
#include <spvox/network.hpp>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"
#include "support/onnx_file.hpp"

namespace test {
namespace {

template <class T = float>
spvox::Network<T, Device> network_of(const Device& on, const OnnxFile& file,
                                     const spvox::NetworkOptions& options = {}) {
  const std::string bytes = file.bytes();
  return {on, std::as_bytes(std::span(bytes)), options};
}

/// The outputs of `every_node()`, by the public operators.
std::map<std::string, std::vector<double>> every_node_by_hand(
    const spvox::SparseTensor<float, 3, Device>& x) {
  const Device& on = x.device();
  const OnnxFile file = every_node();
  const auto constant = [&]<int Rank>(const std::string& name, std::integral_constant<int, Rank>) {
    const auto& [shape, values] = file.constants.at(name);
    return spvox::StoredTensor(shape, values).to<float, Rank>(on);
  };
  const auto vector = [&](const std::string& name) {
    return constant(name, std::integral_constant<int, 1>{});
  };
  const auto convolve = [&]<int Dim>(const std::string& name,
                                     const spvox::SparseTensor<float, Dim, Device>& input,
                                     const auto& pairs, int groups = 1) {
    const auto weight = constant(name + ".w", std::integral_constant<int, Dim + 2>{});
    return spvox::convolve(input, pairs, spvox::pack_weight<float>(weight, groups),
                           {.bias = vector(name + ".b")});
  };
  const auto& cells = x.coordinates();
  const auto stem = spvox::ReLU{}(convolve("stem", x, spvox::submanifold_pairs(cells)));
  const auto ones = tensor_on<float, 1>(on, {8}, std::vector<double>(8, 1));
  const auto norm = spvox::batch_norm(
      convolve("inner", stem, spvox::submanifold_pairs(cells, {{3, 1, 3}}), 2),
      {vector("scale"), vector("shift"), 0}, {decltype(ones)::zeros(on, {8}), ones});
  const auto block = spvox::LeakyReLU{0.25}(spvox::add(stem, norm));
  const auto halving = spvox::strided_pairs(cells, {3, 2, 1});
  const auto coarse = spvox::ReLU{}(spvox::add(
      convolve("down", block, halving), spvox::pool(block, halving, spvox::Reduction::mean)));
  const auto up = spvox::Sigmoid{}(convolve("up", coarse, spvox::inverse_pairs(halving)));
  const auto level =
      spvox::layer_norm(spvox::concatenate(up, x), {vector("gain"), vector("offset")});
  const auto head = spvox::pack_weight<float>(constant("head", std::integral_constant<int, 2>{}));

  Input<2> above{{x.shape()[1], x.shape()[2]}, {}, {}, 8, x.batch_size()};
  std::map<Index<2>, std::array<float, 8>> sums;
  for (const auto& [part, scale] : {std::pair(block, 1), std::pair(coarse, 2)}) {
    const auto values = features_of(part);
    for (auto next = values.begin(); const auto& [sample, z, row, column] : indices_of(part)) {
      for (float& sum : sums[{sample, row * scale, column * scale}]) sum += *next++;
    }
  }
  for (const auto& [cell, sum] : sums) {
    above.indices.push_back(cell);
    above.features.insert(above.features.end(), sum.begin(), sum.end());
  }
  const auto flat = above.on(on);

  const auto map = values_of(coarse.dense());
  const int depth = coarse.shape()[2];
  const int plane = coarse.shape()[0] * coarse.shape()[1];
  std::vector<double> bev(map.size());
  for (int i = 0; i < std::ssize(map); ++i)
    bev[(i / depth / plane * depth + i % depth) * plane + i / depth % plane] = map[i];
  return {{"rows", values_of(spvox::linear(spvox::GELU{}(level), head))},
          {"summary", values_of(spvox::SiLU{}(spvox::global_pool(coarse, spvox::Reduction::max)))},
          {"flat", values_of(flat)},
          {"spread", values_of(convolve("spread", flat,
                                        spvox::transposed_pairs(flat.coordinates(), {2, 2})))},
          {"bev", bev}};
}

template <class T>
std::vector<double> used_values(const spvox::NetworkTensor<T, Device>& tensor) {
  const auto& values = tensor.values();
  const std::int64_t rows = tensor.rows();
  return values_of(values.slice(0, rows == 0 ? 0 : values.size() / tensor.shape()[0] * rows));
}

}  // namespace

TEST_SUITE("network") {
  TEST_CASE("a file of one layer gives a sparse output") {
    OnnxFile file{
        {{"SparseConvolution",
          "y",
          {"x", "w"},
          {{"kernel_size", {1, 1, 1}}, {"input_spatial_shape", {4, 4, 4}}, {"subm", {1}}}}},
        {"y"},
        {{"w", {{1, 1, 1, 1, 1}, {2}}}}};
    const Device on = device();
    const auto network = network_of(on, file);
    const auto outputs = network(Input<>{4, {{0, 1, 2, 3}}, {3}}.on(on));
    CHECK((features_of(outputs["y"].sparse<3>()) == std::vector<float>{6}));
    CHECK((outputs["y"].indices().to_vector() == std::vector{0, 1, 2, 3}));

    using spvox::InvalidArgument;
    check_error<InvalidArgument>([&] { return outputs["z"]; }, {"no output 'z'", "[y]"});
    check_error<InvalidArgument>([&] { return outputs["y"].dense<2>(); }, {"use sparse<3>()"});
    check_error<InvalidArgument>([&] { return network(Input<>{5, {}, {}}.on(on)); },
                                 {"[5, 5, 5]", "[4, 4, 4]", "any_shape"});
    check_error<InvalidArgument>([&] { return network(Input<>{4, {}, {}, 2}.on(on)); },
                                 {"2 channels", "takes 1"});

    // Weights beyond fp16 at either end still give results that it holds.
    for (const auto& [weight, input] :
         {std::pair(0x1p17F, 0x3p-16F), std::pair(0x1p-26F, 0x3p13F)}) {
      file.constants["w"].values = {weight};
      const auto x = Input<>{4, {{0, 1, 2, 3}}, {input}}.on<spvox::Half>(on);
      CHECK(values_of(network_of<spvox::Half>(on, file)(x)["y"].values())[0] == weight * input);
    }
    file.constants["w"].values = {1e5};
    file.nodes.push_back({"ScaleShift", "z", {"y", file.add_constant("s", {1}), "s"}});
    file.outputs = {"z"};
    check_error<InvalidArgument>([&] { return network_of<spvox::Half>(on, file); },
                                 {"'w' holds 100000", "use float"});
  }

  TEST_CASE("outputs of every kind go to the caller's memory, at any address") {
    const Device on = device();
    Random random(71);
    const auto x = random_input<float, 3>(random, {6, 7, 8}, 40, 4, 2).on(on);
    const auto network = network_of(on, every_node());
    const auto expected = every_node_by_hand(x);
    for (const int start : {0, 1}) {
      std::vector<spvox::NetworkTarget<float, Device>> targets;
      for (const auto& [name, values] : expected) {
        const std::int64_t end = start + std::ssize(values) + 5;
        targets.emplace_back(name,
                             spvox::Tensor<float, 1, Device>::zeros(on, {end}).slice(start, end));
      }
      const auto outputs = network.run_into(x, targets);
      for (const auto& target : targets) {
        INFO(target.name);
        const auto& [name, memory] = target;
        std::vector<double> values = expected.at(name);
        values.resize(values.size() + 5);
        CHECK(relative_error(values_of(memory), values) < 1e-5);
        CHECK(outputs[name].values().data() == memory.data());
      }
    }

    const spvox::Tensor<float, 2, Device> small(on, {2, 3});
    const auto refuses = [&](const std::vector<spvox::NetworkTarget<float, Device>>& targets,
                             const std::string& cause) {
      check_error<spvox::InvalidArgument>([&] { return network.run_into(x, targets); }, {cause});
    };
    refuses({{"bev", small}}, "'bev' has 6 elements but the output 768");
    refuses({{"map", small}}, "'map' is no output");
    refuses({{"rows", small}, {"bev", small}}, "memory of its own");
    refuses({{"rows", x.features()}}, "memory of its own");
    const std::string cut = every_node().bytes().substr(0, 99);
    check_error<spvox::FileError>(
        [&] { return spvox::Network<float, Device>(on, std::as_bytes(std::span(cut))); },
        {"the file in memory is cut short"});
  }

  TEST_CASE("every node does what its operator does, in any order and on any grid") {
    const Device on = device();
    Random random(70);
    OnnxFile reversed = every_node();
    std::ranges::reverse(reversed.nodes);
    const auto network = network_of(on, every_node());
    CHECK((network.shape() == std::vector{6, 7, 8}));
    CHECK((network.axis_order() == spvox::AxisOrder::xyz));
    for (const auto& [file, x] :
         {std::pair(network, random_input<float, 3>(random, {6, 7, 8}, 60, 4).on(on)),
          std::pair(network_of(on, reversed, {.any_shape = true}),
                    random_input<float, 3>(random, {2, 9, 5}, 50, 4, 3).on(on))}) {
      const auto outputs = file(x);
      for (const auto& expected : every_node_by_hand(x)) {
        CAPTURE(expected.first);
        CHECK(relative_error(used_values(outputs[expected.first]), expected.second) < 1e-5);
      }
      const auto& grid = x.shape();
      CHECK((outputs["bev"].dense<4>().shape() ==
             spvox::Shape<4>{x.batch_size(), (grid[2] + 1) / 2 * 8, (grid[0] + 1) / 2,
                             (grid[1] + 1) / 2}));
    }
    const auto empty = network(Input<>{{6, 7, 8}, {}, {}, 4}.on(on));
    CHECK(empty["spread"].rows() == 0);
    CHECK((values_of(empty["bev"].values()) == std::vector<double>(384)));
  }

  TEST_CASE("nodes are fused, and capacities change no bit") {
    const Device on = device();
    Random random(71);
    const auto x = random_input<spvox::Half, 3>(random, {6, 7, 8}, 60, 4, 2).on<spvox::Half>(on);
    std::string steps;
    const auto plain = network_of<spvox::Half>(on, every_node())(
        x, [&](const std::string& nodes, const auto&) { steps += nodes + " "; });
    CHECK(steps.starts_with("stem inner+norm+sum+block down pool both+coarse up"));
    CHECK(steps.ends_with(" map+turned+bev "));

    const auto bounded = network_of<spvox::Half>(on, every_node(), {.bounded = true})(x);
    CHECK_NOTHROW(bounded.check());
    CHECK(bounded["spread"].shape()[0] == 480);
    for (const auto& [name, tensor] : plain)
      CHECK(same_bits(used_values(bounded[name]), used_values(tensor)));

    const auto cut = network_of<spvox::Half>(on, every_node(),
                                             {.bounded = true, .capacities = {{"down", 3}}})(x);
    check_error<spvox::CapacityError>([&] { cut.check(); }, {"spvox::down", "capacity is 3"});
    CHECK_THROWS_AS(cut["flat"].sparse<2>().coordinates().check(), spvox::CapacityError);
    check_error<spvox::InvalidArgument>(
        [&] { return network_of(on, every_node(), {.capacities = {{"stem", 3}}}); },
        {"'stem'", "[down, flat, pool, spread]"});
  }

  TEST_CASE("a reshape may split an axis, or take the rest") {
    const Device on = device();
    OnnxFile file = every_node();
    Random random(72);
    const auto x = random_input<float, 3>(random, {6, 7, 8}, 20, 4, 2).on(on);
    const auto expected = values_of(network_of(on, file)(x)["bev"].values());
    for (const auto& [dims, shape] :
         std::map<OnnxFile::Sizes, OnnxFile::Sizes>{{{1, -1}, {2, 384}},
                                                    {{1, 2, 16, 12}, {2, 2, 16, 12}},
                                                    {{1, 1, 32, 12, 1}, {2, 1, 32, 12, 1}}}) {
      file.nodes.back().integers["dims"] = dims;
      const auto map = network_of(on, file)(x)["bev"];
      CHECK((map.shape() == shape));
      CHECK((values_of(map.values()) == expected));
    }
  }

#ifdef TEST_ON_CUDA
  TEST_CASE("a bounded network replays as a graph") {
    const Device gpu = device();
    Random random(73);
    const auto x = random_input<float, 3>(random, {6, 7, 8}, 60, 4).on(gpu);
    const auto network = network_of(gpu, every_node(), {.bounded = true});
    spvox::Graph graph(gpu, [=] { return network(x); });
    x.features().copy_from(random.values(240));
    graph.replay().check();
    for (const auto& [name, tensor] : network(x))
      CHECK(same_bits(used_values(graph.result()[name]), used_values(tensor)));
  }
#endif
}

TEST_SUITE("spconv_onnx" * doctest::skip(data_folder().empty())) {
  TEST_CASE_TEMPLATE("NVIDIA's dialect gives spconv's map", T, float, spvox::Half) {
    const Device on = device();
    const auto input = recorded("../onnx/input").tensors;
    constexpr bool full = std::is_same_v<T, float>;
    // In floating point, the file with ranges gives the same.
    const spvox::Network<T, Device> network(
        on, data_folder() / (full ? "onnx/backbone.onnx" : "onnx/backbone_int8.onnx"));
    const spvox::SparseTensor<T, 3, Device> x(input.at("features").to<T, 2>(on),
                                              input.at("indices").to<int, 2>(on), {41, 96, 128});
    int steps = 0;
    const auto map = network(x, [&](const auto&, const auto&) { ++steps; })["40"];
    const auto expected = recorded("../onnx/expected").tensors.at("40");
    CHECK((map.shape() == expected.shape()));
    CHECK(relative_error(values_of(map.values()), expected.values<float>()) < (full ? 1e-5 : 5e-3));
    CHECK(steps == 21 + 1);
  }
}

}  // namespace test
