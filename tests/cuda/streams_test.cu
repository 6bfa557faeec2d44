// When the work happens: streams, lifetimes and graphs.
#include <chrono>
#include <semaphore>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"
#include "support/small_model.hpp"

namespace test {
namespace {

template <class On>
auto small_net(const On& on, std::optional<int> capacity = {}) {
  return spvox::Sequential{
      spvox::SubMConv3d<float, On>(on, {4, 8}), spvox::ReLU{},
      spvox::SparseConv3d<float, On>(on, {8, 8, 3, 2, 1, 1, 1, true, 0, capacity}),
      spvox::SubMConv3d<float, On>(on, {8, 3})};
}

/// Holds up a stream until it is opened. Whoever waits for that stream first makes it give up.
struct Gate {
  std::binary_semaphore open{0};
  bool opened_in_time = false;

  static void CUDART_CB wait(void* self) {
    Gate& gate = *static_cast<Gate*>(self);
    gate.opened_in_time = gate.open.try_acquire_for(std::chrono::minutes(1));
  }
};

}  // namespace

TEST_SUITE("cuda") {
  TEST_CASE("work runs on the caller's stream, waits for no other, and outlives its tensors") {
    Random random(16);
    const auto input = random_input<float, 3>(random, 12, 400, 4);
    const spvox::Cpu cpu{1};
    const auto expected = features_of(small_net(cpu)(input.on(cpu)));
    cudaStream_t stream = nullptr;
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    {
      const Device gpu{0, stream};
      CHECK(gpu.stream() == stream);
      const auto output = [&] {
        const auto y = small_net(gpu)(input.on(gpu));
        const auto reuse = spvox::Tensor<float, 1, Device>::zeros(gpu, {1 << 20});
        return features_of(y);
      };
      output();  // loading a kernel for the first time may wait for the whole GPU

      Gate gate;
      REQUIRE(cudaLaunchHostFunc(cudaStreamLegacy, Gate::wait, &gate) == cudaSuccess);
      CHECK(relative_error(output(), expected) < 1e-6);
      gate.open.release();
      REQUIRE(cudaStreamSynchronize(cudaStreamLegacy) == cudaSuccess);
      CHECK(gate.opened_in_time);
    }
    CHECK(cudaStreamDestroy(stream) == cudaSuccess);
  }

  TEST_CASE("operands on several streams of one GPU are ordered") {
    Random random(17);
    const auto input = random_input<float, 3>(random, 12, 400, 8);
    // Each operand is made on a stream of its own, and is gone before the result is read.
    const auto output = [&](const auto& next_device) {
      const auto x = input.on(next_device());
      const auto elsewhere = [&] {
        return spvox::SparseTensor<float, 3, Device>(x.features().to(next_device()),
                                                     x.coordinates());
      };
      const spvox::SubMConv3d<float, Device> conv(next_device(), {8, 8});
      Random same(18);
      const auto y = conv(elsewhere(), {.norm = random_norm<float>(same, next_device(), 8),
                                        .residual = elsewhere()});
      const auto kept = spvox::prune(spvox::concatenate(spvox::add(y, elsewhere()), elsewhere()),
                                     tensor_on<float, 1>(next_device(), {400}, same.values(400)));
      const auto z = spvox::add_union(kept, kept.to(next_device()));
      return spvox::SparseTensor<float, 3, Device>(z.features().to(next_device()), z.coordinates())
          .dense();
    };
    const Device one = device();
    CHECK(same_bits(output(device).to_vector(), output([&] { return one; }).to_vector()));
  }

  TEST_CASE("a model, its tape and its optimizer may be on several streams") {
    const auto trained = [](const auto& next_device) {
      SmallModel<float, Device> model(next_device());
      auto teacher = SmallModel<float, Device>(next_device());
      spvox::AdamW optimizer(next_device(), model);
      for (unsigned step = 0; step < 2; ++step) {
        optimizer.step(model, small_gradients(model, next_device(), step));
        spvox::update_teacher(teacher, model, optimizer);
      }
      return std::pair(state_of(model), state_of(teacher));
    };
    const Device one = device();
    CHECK((trained(device) == trained([&] { return one; })));
  }

  TEST_CASE("pairs built in a capture serve only its graph") {
    const Device gpu{0};
    const auto x = block_of_ones(3).on(gpu);
    const auto conv = unit_layer<spvox::SubMConv3d<float, Device>>(gpu, {1, 1});
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t frame = nullptr;
    REQUIRE(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    const auto y = conv(x);
    REQUIRE(cudaStreamEndCapture(gpu.stream(), &graph) == cudaSuccess);
    CHECK(features_of(conv(x))[13] == 27);
    REQUIRE(cudaGraphInstantiate(&frame, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch) ==
            cudaSuccess);
    for (int launch = 0; launch < 2; ++launch) {
      REQUIRE(cudaGraphLaunch(frame, gpu.stream()) == cudaSuccess);
      CHECK(features_of(y)[13] == 27);
    }
    CHECK(cudaGraphExecDestroy(frame) == cudaSuccess);
    CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  }

  TEST_CASE("with capacities, no operation waits") {
    const Device gpu{0};
    Random random(33);
    const auto x = random_input<float, 3>(random, 8, 100, 4).on(gpu);
    const auto mask = tensor_on<float, 1>(gpu, {100}, random.values(100));
    const spvox::SpUNet<float, Device> unet(gpu, {4, 4, 8, {8, 8}, {1, 1}, 0, {64}});
    const spvox::Sequential rest{
        spvox::SparseMaxPool3d{{.capacity = 64}},
        spvox::SparseConvTranspose3d<float, Device>(gpu, {4, 4, 2, 2, 0, 0, 1, 4, true, 0, 512}),
        spvox::LayerNorm<float, Device>(gpu, {4}), spvox::GELU{}};
    const auto frame = [&] {
      const auto y = spvox::add_union(rest(unet(x)), spvox::prune(x, mask, 100), 512);
      constexpr auto layout = spvox::DenseLayout::channels_last;
      return spvox::SparseGlobalAvgPool{}(spvox::from_dense(y.dense(layout), layout, 512));
    };

    // Any wait would end the capture with an error.
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    const auto replayed = frame();
    x.coordinates().release_pairs();
    REQUIRE(cudaStreamEndCapture(gpu.stream(), &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
    REQUIRE(cudaGraphLaunch(executable, gpu.stream()) == cudaSuccess);
    CHECK(same_bits(replayed.to_vector(), frame().to_vector()));
    CHECK(cudaGraphExecDestroy(executable) == cudaSuccess);
    CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  }

  TEST_CASE("with capacities, one graph replays frames of any size") {
    constexpr int most_points = 600;
    const Device gpu{0};
    const spvox::VoxelOptions exact{{0.2F, 0.2F, 0.2F}, {-1, -1, -1}, {1, 1, 1}};
    auto bounded = exact;
    bounded.capacity = most_points;
    const auto net = small_net(gpu, 125);
    const spvox::Tensor<float, 2, Device> points(gpu, {most_points, 4});
    const spvox::Tensor<float, 5, Device> map(gpu, {1, 3, 5, 5, 5});

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t frame = nullptr;
    REQUIRE(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    {
      const auto dense = net(spvox::voxelize(points, bounded).tensor).dense();
      cudaMemcpyAsync(map.data(), dense.data(), map.size() * sizeof(float),
                      cudaMemcpyDeviceToDevice, gpu.stream());
    }
    REQUIRE(cudaStreamEndCapture(gpu.stream(), &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&frame, graph, 0) == cudaSuccess);

    Random random(19);
    for (const int count : {most_points, 0, 17}) {
      auto values = random.values(std::int64_t{4} * count);
      const spvox::Tensor<float, 2, Device> cloud(gpu, {count, 4}, values);
      values.resize(points.size(), NAN);
      cudaMemcpyAsync(points.data(), values.data(), values.size() * sizeof(float),
                      cudaMemcpyHostToDevice, gpu.stream());
      REQUIRE(cudaGraphLaunch(frame, gpu.stream()) == cudaSuccess);
      CHECK(same_bits(map.to_vector(),
                      small_net(gpu)(spvox::voxelize(cloud, exact).tensor).dense().to_vector()));
    }
    CHECK(cudaGraphExecDestroy(frame) == cudaSuccess);
    CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  }
}

}  // namespace test
