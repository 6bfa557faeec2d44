// Networks on signed cells, against the layers and operators.
#include <spvox/network.hpp>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"
#include "support/onnx_file.hpp"

namespace test {
namespace {

spvox::Network<float, Device> loaded(const Device& on, const OnnxFile& file, bool bounded = false) {
  const std::string bytes = file.bytes();
  return {on, std::as_bytes(std::span(bytes)), {.bounded = bounded}};
}

}  // namespace

TEST_SUITE("signed_nodes") {
  TEST_CASE("each does what its operator does, with a capacity or without") {
    const Device on = device();
    Random random(72);
    std::vector<int> indices = random.cells({6, 7, 8}, 2, 40).indices;
    for (std::size_t i = 0; i < indices.size(); ++i)
      indices[i] = i % 4 == 0 ? 2 * indices[i] : indices[i] - 5;  // sample 1 is empty
    const spvox::SparseTensor<float, 3, Device> x(
        tensor_on<float, 2>(on, {40, 4}, random.values(160)),
        {spvox::Tensor<int, 2, Device>(on, {40, 4}, indices), spvox::NoGrid<3>{}});

    const OnnxFile file = signed_nodes();
    const auto vector = [&](const char* name) {
      return tensor_on<float, 1>(on, {4}, file.constants.at(name).values);
    };
    auto down = unit_layer<spvox::MinkowskiConv3d<float, Device>>(on, {4, 4, 3, 2});
    set_weight(down, file.constants.at("w").values);
    const auto level = spvox::group_norm(down(x), {vector("gain"), vector("offset")}, 4);
    const auto zeros =
        unit_layer<spvox::MinkowskiConvTranspose3d<float, Device>>(on, {4, 4, {1, 1, 2}, 2});
    const auto skip = spvox::add_union(x, spvox::scale(zeros(level), 0));
    const auto mean = spvox::global_pool(x, spvox::Reduction::mean);
    const auto y = spvox::add(
        spvox::multiply(spvox::unpool(level, skip.coordinates()), spvox::broadcast(mean, skip)),
        skip);
    std::vector<double> present = values_of(mean);
    present.erase(present.begin() + 4, present.begin() + 8);

    for (const bool bounded : {false, true}) {
      const auto network = loaded(on, file, bounded);
      CHECK((network.shape().empty() && network.tensor_stride() == std::vector{1, 1, 1}));
      const auto outputs = network(x);
      outputs.check();
      CHECK((indices_of(outputs["y"].sparse<3>()) == indices_of(y)));
      CHECK(relative_error(values_of(outputs["y"].sparse<3>()), values_of(y)) < 1e-5);
      const auto summary = outputs["summary"].sparse<3>();
      CHECK((indices_of(summary) == std::vector<Index<3>>{{0, 0, 0, 0}, {2, 0, 0, 0}}));
      CHECK((values_of(summary) == present));
    }
    check_error<spvox::InvalidArgument>([&] { return loaded(on, file)(down(x)); },
                                        {"tensor stride [2, 2, 2]", "[1, 1, 1]"});
  }

  TEST_CASE("a node on the wrong kind of cells is refused") {
    const Device on = device();
    const auto refuses = [&](OnnxFile file, const OnnxFile::Node& node, const std::string& cause) {
      file.nodes.push_back(node);
      file.outputs = {node.name};
      check_error<spvox::FileError>([&] { return loaded(on, file); }, {cause});
    };
    refuses(signed_nodes(), {"Relu", "z", {"floor"}}, "'floor' has cells but no features");
    refuses(signed_nodes(), {"ScatterDense", "z", {"y"}}, "'y' must lie on a grid");
    refuses(signed_nodes(), {"FeaturesAt", "z", {"x", "floor"}}, "does not lead from");
    refuses(signed_nodes(), {"UnitedCells", "z", {"x", "floor"}}, "tensor strides differ");
    refuses(signed_nodes(), {"Broadcast", "z", {"y", "x"}}, "must come from a GlobalPooling");
    refuses(signed_nodes(), {"DerivedCells", "z", {"x"}}, "no node that writes its output 'z'");
    refuses(every_node(), {"DerivedCells", "z", {"stem"}}, "'stem' must lie on signed cells");
  }
}

}  // namespace test
