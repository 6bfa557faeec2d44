// When the work happens: streams and lifetimes.
#include <chrono>
#include <semaphore>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/frame_net.hpp"
#include "support/small_model.hpp"

namespace test {
namespace {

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
    const auto expected = features_of(frame_net(cpu)(input.on(cpu)));
    cudaStream_t stream = nullptr;
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    {
      const Device gpu{0, stream};
      CHECK(gpu.stream() == stream);
      const auto output = [&] {
        const auto y = frame_net(gpu)(input.on(gpu));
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

  TEST_CASE("a handle moves to another stream, where kept pairs and weights still serve") {
    using Rows = spvox::Tensor<float, 2, Device>;
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device other = device();
    const Device first = device_with(allocator);
    const Device moved = first.on_stream(other.stream());
    CHECK(moved.stream() == other.stream());
    CHECK((first.on_stream(first.stream()) == first));
    CHECK(&spvox::detail::gpu_state(moved) == &spvox::detail::gpu_state(first));

    Random random(19);
    const auto input = random_input<float, 3>(random, 12, 400, 8);
    const auto gradients = [&](const Device& on) {
      const Rows x(on, {400, 8}, input.features);
      const spvox::SparseConv3d<float, Device> layer(first, {8, 8, 3, 2});
      const auto pairs = layer.pairs(input.on(first).coordinates());
      const auto weight = spvox::pack_weight<float>(layer.weight());
      return spvox::convolve_backward(x, pairs, weight, spvox::convolve(x, pairs, weight));
    };
    CHECK(same_bits(values_of(gradients(moved).input), values_of(gradients(first).input)));
    CHECK(allocator->used == 0);

    const Rows ones(other, {1, 1}, {1});
    spvox::Graph graph(other, [&] {
      return Rows::borrow(first.on_stream(other.stream()), {1, 1}, ones.data()).cast<double>();
    });
    CHECK(graph.replay().to_vector()[0] == 1);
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
}

}  // namespace test
