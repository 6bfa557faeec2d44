// Writes small ONNX files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <vector>

#include "support/random.hpp"

namespace test {

struct OnnxFile {
  using Sizes = std::vector<std::int64_t>;

  /// Its output has its name.
  struct Node {
    std::string type;
    std::string name;
    std::vector<std::string> inputs;
    std::map<std::string, Sizes> integers{};
    std::map<std::string, std::string> words{};
    std::map<std::string, float> reals{};
    std::map<std::string, std::vector<float>> lists{};
  };

  struct Constant {
    Sizes shape;
    std::vector<float> values;
  };

  std::vector<Node> nodes{};
  std::vector<std::string> outputs{};
  std::map<std::string, Constant> constants{};
  std::vector<std::string> inputs{"x"};
  std::map<std::string, int> versions{{"", 11}};
  int channels = 0;  // that the inputs declare, if any

  /// Adds seeded values, and gives their name.
  std::string add_constant(const std::string& name, const Sizes& shape) {
    Random random(static_cast<unsigned>(constants.size()));
    constants[name] = {shape, random.values(std::accumulate(shape.begin(), shape.end(),
                                                            std::int64_t{1}, std::multiplies()))};
    return name;
  }

  /// Its constants are `NAME.w` and `NAME.b`.
  Node& add_convolution(const std::string& name, const std::string& input, const Sizes& weight,
                        std::map<std::string, Sizes> integers) {
    integers["kernel_size"] = {weight.begin() + 1, weight.end() - 1};
    nodes.push_back(
        {"SparseConvolution",
         name,
         {input, add_constant(name + ".w", weight), add_constant(name + ".b", {weight[0]})},
         integers});
    return nodes.back();
  }

  [[nodiscard]] std::string bytes() const {
    std::string graph;
    protozero::pbf_writer writer(graph);
    for (const Node& node : nodes) write(writer, node);
    for (const auto& [name, constant] : constants) {
      protozero::pbf_writer tensor(writer, 5);
      tensor.add_packed_int64(1, constant.shape.begin(), constant.shape.end());
      tensor.add_int32(2, 1);
      tensor.add_packed_float(4, constant.values.begin(), constant.values.end());
      tensor.add_string(8, name);
    }
    for (const std::string& name : inputs) {
      protozero::pbf_writer port(writer, 11);
      port.add_string(1, name);
      if (channels == 0) continue;
      protozero::pbf_writer type(port, 2);
      protozero::pbf_writer tensor(type, 1);
      protozero::pbf_writer shape(tensor, 2);
      protozero::pbf_writer(shape, 1).add_int64(1, channels);
    }
    for (const std::string& name : outputs) protozero::pbf_writer(writer, 12).add_string(1, name);

    std::string model;
    protozero::pbf_writer whole(model);
    whole.add_message(7, graph);
    for (const auto& [domain, version] : versions) {
      protozero::pbf_writer set(whole, 8);
      set.add_string(1, domain);
      set.add_int64(2, version);
    }
    return model;
  }

 private:
  static void write(protozero::pbf_writer& graph, const Node& node) {
    protozero::pbf_writer writer(graph, 1);
    for (const std::string& input : node.inputs) writer.add_string(1, input);
    writer.add_string(2, node.name);
    writer.add_string(3, node.name);
    writer.add_string(4, node.type);
    const auto add = [&](const auto& attributes, const auto& add_value) {
      for (const auto& [key, value] : attributes) {
        protozero::pbf_writer attribute(writer, 5);
        attribute.add_string(1, key);
        add_value(attribute, value);
      }
    };
    add(node.integers, [](auto& to, const Sizes& values) {
      for (const std::int64_t value : values) to.add_int64(8, value);
    });
    add(node.words, [](auto& to, const std::string& value) { to.add_string(4, value); });
    add(node.reals, [](auto& to, float value) { to.add_float(2, value); });
    add(node.lists,
        [](auto& to, const auto& values) { to.add_packed_float(7, values.begin(), values.end()); });
  }
};

/// A node of every type, for 4 channels on the grid [6, 7, 8].
inline OnnxFile every_node() {
  OnnxFile file;
  const auto add = [&](const OnnxFile::Node& node) { file.nodes.push_back(node); };
  const auto vector = [&](const char* name, int size) { return file.add_constant(name, {size}); };
  file.add_convolution("stem", "x", {8, 3, 3, 3, 4},
                       {{"subm", {1}}, {"input_spatial_shape", {6, 7, 8}}})
      .words = {{"activation", "ReLU"}};
  file.add_convolution("inner", "stem", {8, 3, 1, 3, 4}, {{"subm", {1}}, {"groups", {2}}});
  add({"ScaleShift", "norm", {"inner", vector("scale", 8), vector("shift", 8)}});
  add({"Add", "sum", {"stem", "norm"}});
  add({"LeakyRelu", "block", {"sum"}, {}, {}, {{"alpha", 0.25F}}});
  const std::map<std::string, OnnxFile::Sizes> halving{{"kernel_size", {3, 3, 3}},
                                                       {"stride", {2, 2, 2}},
                                                       {"padding", {1, 1, 1}},
                                                       {"output_bound", {100}}};
  file.add_convolution("down", "block", {8, 3, 3, 3, 8}, halving).words = {{"rulebook", "half"}};
  add({"SparsePooling", "pool", {"block"}, halving, {{"mode", "mean"}}});
  add({"QuantAdd", "both", {"down", "pool"}});
  add({"Relu", "coarse", {"both"}});
  file.add_convolution("up", "coarse", {3, 3, 3, 3, 8}, {{"inverse", {1}}}).words = {
      {"rulebook", "half"}, {"activation", "Sigmoid"}};
  add({"Concat", "joined", {"up", "x"}});
  add({"LayerNorm", "level", {"joined", vector("gain", 7), vector("offset", 7)}});
  add({"Gelu", "smooth", {"level"}});
  add({"Linear", "scores", {"smooth", file.add_constant("head", {2, 7})}});
  add({"Features", "rows", {"scores"}});
  add({"GlobalPooling", "samples", {"coarse"}, {}, {{"mode", "max"}}});
  add({"Silu", "summary", {"samples"}});
  add({"Overlay",
       "flat",
       {"block", "coarse"},
       {{"axes", {1, 2}}, {"scales", {1, 1, 2, 2}}, {"output_bound", {120}}}});
  file.add_convolution("spread", "flat", {2, 2, 2, 8},
                       {{"transposed", {1}}, {"stride", {2, 2}}, {"output_bound", {480}}});
  add({"ScatterDense", "map", {"coarse"}, {}, {{"format", "xyz"}}});
  add({"Transpose", "turned", {"map"}, {{"dims", {0, 1, 4, 2, 3}}}});
  add({"Reshape", "bev", {"turned"}, {{"dims", {1, 32, 3, 4}}}});
  file.outputs = {"rows", "summary", "flat", "spread", "bev"};
  return file;
}

/// A node of every type for signed cells, on 3 axes and 4 channels.
inline OnnxFile signed_nodes() {
  OnnxFile file{.channels = 4};
  const auto add = [&](const OnnxFile::Node& node) { file.nodes.push_back(node); };
  const OnnxFile::Sizes twos{2, 2, 2};
  const OnnxFile::Sizes bound{400};
  add({"DerivedCells",
       "floor",
       {"x"},
       {{"stride", twos}, {"input_tensor_stride", {1, 1, 1}}, {"output_bound", bound}}});
  add({"MinkowskiConvolution",
       "down",
       {"x", "floor", file.add_constant("w", {4, 3, 3, 3, 4})},
       {{"kernel_size", {3, 3, 3}}, {"stride", twos}}});
  add({"InstanceNorm",
       "level",
       {"down", file.add_constant("gain", {4}), file.add_constant("offset", {4})}});
  add({"DerivedCells",
       "fine",
       {"floor"},
       {{"kernel_size", {1, 1, 2}}, {"stride", twos}, {"output_bound", bound}},
       {{"mode", "generated"}}});
  add({"UnitedCells", "all", {"x", "fine"}, {{"output_bound", bound}}});
  add({"MinkowskiPooling",
       "up",
       {"level", "all"},
       {{"kernel_size", twos}, {"stride", twos}, {"transposed", {1}}},
       {{"mode", "sum"}}});
  add({"FeaturesAt", "skip", {"x", "all"}});
  add({"GlobalPooling", "mean", {"x"}, {}, {{"mode", "mean"}}});
  add({"Broadcast", "gate", {"mean", "all"}});
  add({"Mul", "gated", {"up", "gate"}});
  add({"Add", "y", {"gated", "skip"}});
  add({"SampleCells", "samples", {"x"}, {{"output_bound", {3}}}});
  add({"Broadcast", "summary", {"mean", "samples"}});
  file.outputs = {"y", "summary"};
  return file;
}

/// A stem in floating point, and a residual block in int8.
inline OnnxFile int8_block() {
  OnnxFile file;
  file.add_convolution("stem", "x", {16, 3, 3, 3, 2},
                       {{"subm", {1}}, {"input_spatial_shape", {7, 7, 7}}});
  for (const auto& [name, input] : {std::pair("a", "stem"), {"b", "a"}, {"c", "b"}}) {
    auto& node = file.add_convolution(name, input, {16, 1, 1, 3, 16}, {{"subm", {1}}});
    node.words = {{"precision", "int8"}};
    node.reals = {{"input_dynamic_range", 9}};
    node.lists = {{"weight_dynamic_ranges", std::vector(16, 0.9F)}};
  }
  file.nodes.push_back({"Add",
                        "sum",
                        {"a", "c"},
                        {},
                        {{"precision", "int8"}},
                        {{"input0_dynamic_range", 9}, {"input1_dynamic_range", 20}}});
  file.nodes.push_back({"Relu", "y", {"sum"}});
  file.outputs = {"y"};
  return file;
}

}  // namespace test
