// ONNX files that cannot run.
#include <cmath>
#include <spvox/network.hpp>

#include "support/cloud_samples.hpp"
#include "support/onnx_file.hpp"

namespace test {
namespace {

void load_onnx(const std::string& bytes) {
  const Scratch scratch;
  const spvox::Network<float, spvox::Cpu> network(spvox::Cpu{1}, scratch.write("m.onnx", bytes));
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("a faulty ONNX graph gets an error that names the node and the cause") {
    OnnxFile file = every_node();
    const auto node = [&](const std::string& name) -> OnnxFile::Node& {
      return *std::ranges::find(file.nodes, name, &OnnxFile::Node::name);
    };
    const auto refused = [&](const std::vector<std::string>& parts) {
      check_error<spvox::FileError>([&] { load_onnx(file.bytes()); }, parts);
      file = every_node();
    };
    node("smooth").type = "Conv";
    refused({"m.onnx, node 'smooth' (Conv)", "no such node"});
    node("inner").inputs[0] = "block";
    refused({"'inner'", "cycle"});
    node("sum").inputs[1] = "nothing";
    refused({"'sum'", "no node writes its input 'nothing'"});
    node("sum").inputs.pop_back();
    refused({"'sum'", "takes 2 inputs, got 1"});
    node("pool").name = "down";
    refused({"writes its output 'down' too"});
    node("pool").integers["padding"] = {0, 0, 0};
    refused({"'both'", "not on the same cells"});
    node("sum").inputs[0] = "x";
    refused({"'sum'", "8 channels", "has 4"});
    file.add_constant("down.w", {8, 3, 3, 3, 5});
    refused({"'down'", "[8, 3, 3, 3, 5]", "[8, 3, 3, 3, 8]"});
    file.add_constant("down.b", {7});
    refused({"'down.b' must have the shape [8]"});
    file.constants["head"].values.pop_back();
    refused({"'scores'", "52 bytes", "takes 56"});
    file.constants["head"].values[3] = NAN;
    refused({"'head'", "not finite"});
    node("down").integers["stride"] = {2, 0, 2};
    refused({"'down'", "stride must be 1 to", "got 0"});
    node("down").integers["stride"] = {2, 2};
    refused({"'down'", "stride must have 3 integers"});
    node("down").integers["dilation"] = {9, 1, 1};
    refused({"'down'", "spans 19 cells"});
    node("up").words["rulebook"] = "quarter";
    refused({"'up'", "'quarter'"});
    node("stem").words["activation"] = "LeakyReLU";
    refused({"'stem'", "slope", "alpha"});
    node("stem").words["activation"] = "Tanh";
    refused({"'stem'", "'Tanh'"});
    node("stem").integers.erase("input_spatial_shape");
    refused({"'stem'", "lacks the attribute input_spatial_shape"});
    node("flat").integers["scales"] = {1, 1, 3, 3};
    refused({"'flat'", "stretched 3 times"});
    node("map").integers["input_spatial_shape"] = {3, 4, 5};
    refused({"'map'", "[3, 4, 5]", "[3, 4, 4]"});
    node("map").words["output_layout"] = "NCHW32";
    refused({"'map'", "'NCHW32'"});
    node("turned").integers["dims"] = {0, 1, 2, 2, 3};
    refused({"'turned'", "once"});
    node("bev").integers["dims"] = {1, 32, 3, 5};
    refused({"'bev'", "384 values"});
    node("summary").inputs = {"bev"};
    refused({"'summary'", "dense map"});
    file.outputs.emplace_back("more");
    refused({"no node that writes its output 'more'"});
    file.inputs.emplace_back("indices");
    refused({"2 inputs"});
    file.versions["spvox"] = 2;
    refused({"version 2", "a later one"});

    node("stem").integers["input_spatial_shape"] = {6000, 7000, 8000};
    refused({"'map'", "dense values are over the limit"});
    file.nodes.resize(20000, {"Relu", "again", {"x"}});
    refused({"over 16384 nodes"});
  }

  TEST_CASE("an ONNX file that is cut or damaged is refused, or still loads") {
    const std::string whole = sample("every_node.onnx");
    CHECK(whole == every_node().bytes());
    CHECK(sample("int8_block.onnx") == int8_block().bytes());
    CHECK(sample("signed_nodes.onnx") == signed_nodes().bytes());
    for (std::size_t size = 0; size < whole.size();
         size += size < 50 || size + 300 > whole.size() ? 1 : 241)
      check_error<spvox::FileError>([&] { load_onnx(whole.substr(0, size)); }, {"cut short"});

    Random random(74);
    int refused = 0;
    for (int trial = 0; trial < 200; ++trial) {
      std::string damaged = whole;
      damaged[random.between(0, 1400)] = static_cast<char>(random.between(0, 255));
      try {
        load_onnx(damaged);
      } catch (const spvox::FileError&) {
        ++refused;
      }
    }
    CHECK(refused > 100);
  }
}

}  // namespace test
