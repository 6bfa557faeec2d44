// Runs the C++ of the docs that needs no GPU.
#include <spvox/io/safetensors.hpp>
#include <spvox/network.hpp>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "support/inputs.hpp"
#include "support/onnx_file.hpp"

// NOLINTBEGIN(bugprone-suspicious-include)
namespace {

#include "new_operator.inc"
#include "own_model.inc"

namespace ported {
#include "ported_model.inc"
}

namespace trained {
#include "trained_model.inc"
}

using spvox::Cpu;

TEST_CASE("the models run, under the keys that the pages give") {
  const Cpu cpu{1};
  const auto x = test::block_of_ones(3, 4).on(cpu);
  ported::Net<float, Cpu> net(cpu);
  CHECK(net(x).channels() == 5);
  CHECK(
      spvox::state_dict(net, spvox::WeightLayout::spconv2).tensors.contains("stem.1.running_var"));

  const spvox::SubMConv3d<float, Cpu> conv(cpu, {4, 4});
  const spvox::BatchNorm1d<float, Cpu> bn(cpu, {4});
  CHECK(ResidualBlock<float, Cpu>{conv, conv, bn, bn}(x).rows() == 27);

  const spvox::SparseConv3d<float, Cpu> down(cpu, {4, 4});
  const spvox::SparseInverseConv3d<float, Cpu> up(cpu, {4, 4});
#include "fused_steps.inc"
  CHECK(fine.coordinates().same_as(x.coordinates()));

  CHECK((test::features_of(clamp(test::Input<1>{2, {{0, 0}, {0, 1}}, {-7, 1}}.on(cpu), 6)) ==
         std::vector<float>{-6, 1}));
}

TEST_CASE("the new operator trains") {
  const Cpu cpu{1};
  spvox::Linear<float, Cpu> unused(cpu, {1, 1});
  spvox::Tape tape(cpu, unused);
  const auto x = tape.watch(spvox::Tensor<float, 2, Cpu>(cpu, {2, 1}, {-7, 1}));
  static_cast<void>(tape.backward(
      spvox::weighted_sum(clamp(x, 6), spvox::Tensor<float, 2, Cpu>(cpu, {2, 1}, {2, 3}))));
  CHECK((x.gradient().to_vector() == std::vector<float>{0, 3}));
}

TEST_CASE("functions without layers") {
  const Cpu cpu{1};
  const auto x = test::block_of_ones(3, 4).on(cpu);
  spvox::SparseConv3d<float, Cpu> conv(cpu, {4, 4, 3, 2, 1});
  const auto storage = std::make_shared<std::vector<float>>(conv.weight().size(), 1.0F);
#include "borrowed_weight.inc"
  CHECK(conv.weight().data() == storage->data());

  const auto weight = conv.weight();
  const auto bias = conv.bias();
  const auto dy = conv(x).features();
  const spvox::Tensor<float, 2, Cpu> dx(cpu, x.features().shape());
  const spvox::Tensor<float, 5, Cpu> dw(cpu, weight.shape());
#include "functional.inc"
  CHECK((y.features().to_vector() == dy.to_vector()));
  CHECK((dw.to_vector() == backward(conv, x, dy).weight.value().to_vector()));
}

void run_network(const Cpu& cpu, const spvox::SparseTensor<float, 3, Cpu>& x) {
#include "run_network.inc"
  const std::string file_contents = test::every_node().bytes();
  std::vector<float> head_input(32 * 3 * 4, 1);
#include "network_into.inc"
  CHECK((head_input == map.to_vector()));
  CHECK(map.extent(1) == 32);
  CHECK(cells.channels() == 8);
}

void run_in_int8(auto model, const spvox::SparseTensor<float, 3, Cpu>& x) {
  const std::vector scans{x};
#include "int8_model.inc"
  CHECK(report.at(1).error > 0);
  CHECK(y.rows() == x.rows());
}

TEST_CASE("signed cells and one's own function") {
  const Cpu cpu{1};
  const spvox::MinkUNet<float, Cpu> model(cpu, {1, 3, 4, {4, 4}, {1, 1}});
  const spvox::Tensor<float, 2, Cpu> positions(cpu, {2, 4}, {0, -1, 0, 0, 0, -0.99F, 0, 0});
  const spvox::Tensor<float, 2, Cpu> features(cpu, {2, 1}, {2, 4});
#include "signed_cells.inc"
  CHECK(classes.size() == 2);
#include "own_function.inc"
  CHECK((lengths.features().to_vector() == std::vector<float>{9}));
}

TEST_CASE("boxes") {
  const Cpu cpu{1};
  const spvox::VoxelNeXt<float, Cpu> model(cpu, {.classes = {1}});
  const auto points = spvox::Tensor<float, 2, Cpu>::zeros(cpu, {1, 5});
#include "detection.inc"
  CHECK(count > 0);
}

TEST_CASE("training, checkpoints, weights and networks") {
  const test::Scratch scratch;
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path());

  const Cpu device{1};
  trained::Net<Cpu> net{{device, {4, 4}}, {device, {4}}, {device, {4, 2}}};
  const std::vector batches{std::pair(test::block_of_ones(2, 4).on(device),
                                      spvox::Tensor<int, 1, Cpu>::zeros(device, {8}))};
#include "training_loop.inc"
  {
    spvox::Tape tape(device, net);
    const auto loss = spvox::cross_entropy(net(tape.track(batches[0].first)), batches[0].second);
    double scale = 1024;
#include "loss_scaling.inc"
  }
#include "checkpoints.inc"
  CHECK(optimizer.steps() == 2);

  spvox::StateDict detector;
  for (const auto& [key, tensor] : spvox::state_dict(net, spvox::WeightLayout::spconv2).tensors) {
    detector.tensors.emplace("module.backbone." + key, tensor);
  }
  spvox::io::write_safetensors("detector.safetensors", detector);
  auto model = net;
  spvox::initialize(model, 5);
#include "load_weights.inc"
  CHECK(report.prefix == "module.backbone.");
  CHECK((model.head.weight().to_vector() == net.head.weight().to_vector()));

  const auto& conv = net.conv;
  const auto& x = batches[0].first;
#include "layer_dump.inc"
  CHECK(spvox::io::read_safetensors("dump.safetensors").tensors.contains("stem.conv.features"));

  run_in_int8(spvox::Sequential{conv, conv, conv}, x);
  std::filesystem::copy_file(test::fixture_path("samples/every_node.onnx"), "model.onnx");
  run_network(device, test::Input<>{{6, 7, 8}, {}, {}, 4}.on(device));

  std::filesystem::copy_file(test::fixture_path("samples/v14.las"), "survey.las");
#include "map_cloud.inc"
  CHECK(std::abs(northing - 5000000.05) < 1e-6);
  std::filesystem::current_path(before);
}

}  // namespace
// NOLINTEND(bugprone-suspicious-include)
