// Frames captured as CUDA graphs.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/frame_net.hpp"

namespace test {

TEST_SUITE("cuda") {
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
      x.coordinates().release_pairs();
      return spvox::SparseGlobalAvgPool{}(spvox::from_dense(y.dense(layout), layout, 512));
    };

    const spvox::Graph graph(gpu, frame);
    CHECK(same_bits(graph.result().to_vector(), frame().to_vector()));
  }

  TEST_CASE("one graph replays frames of any size, bad ones too") {
    constexpr int most_points = 600;
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device gpu = device_with(allocator);
    Random random(19);
    const auto points = random_cloud(random, gpu, most_points);
    const auto count = spvox::Tensor<int, 1, Device>::zeros(gpu, {1});
    const spvox::Tensor<float, 5, Device> map(gpu, {1, 3, 5, 5, 5});
    // The graph alone keeps the network.
    spvox::Graph graph(gpu, [=, net = frame_net(gpu, 125)] {
      const auto records = spvox::PointRecords(points).with_count(count);
      const auto y = net(spvox::voxelize(records, frame_voxels(400)).tensor);
      y.dense_into(map);
      return y.coordinates();
    });
    graph.result().check();

    for (const int size : {400, 0, most_points, 17, most_points + 1, 300}) {
      const auto cloud = random_cloud(random, gpu, std::min(size, most_points));
      points.slice(0, cloud.extent(0)).copy_from(cloud);
      count.copy_from({size});
      allocator->calls_to_failure = 1;
      graph.replay();
      if (size > 400) {
        check_error<spvox::CapacityError>(
            [&] { graph.result().check(); },
            {size > most_points ? "count is 601" : "capacity is 400"});
      } else {
        CHECK_NOTHROW(graph.result().check());
      }
      allocator->calls_to_failure = -1;
      const auto capacity = size > 400 ? std::optional(400) : std::nullopt;
      const auto direct = frame_net(gpu)(spvox::voxelize(cloud, frame_voxels(capacity)).tensor);
      CHECK(same_bits(map.to_vector(), direct.dense().to_vector()));
    }
  }

  TEST_CASE("a graph keeps older memory that its frame let go of") {
    using Vector = spvox::Tensor<int, 1, Device>;
    for (const Device& gpu :
         {device(), device_with(std::make_shared<CountingAllocator<Device>>())}) {
      Vector state(gpu, {2}, {3, 4});
      spvox::Graph graph(gpu, [&] { return state = state.cast<int>(); });
      const Vector later(gpu, {2}, {0, 0});
      CHECK((graph.replay().to_vector() == std::vector{3, 4}));
    }
  }

  TEST_CASE("a graph checks new indices at each replay") {
    const Device gpu = device();
    const spvox::Tensor<int, 2, Device> indices(gpu, {2, 2}, {0, 3, 0, 3});
    const spvox::Tensor<int, 1, Device> count(gpu, {1}, {2});
    spvox::Graph graph(gpu, [=] { return spvox::Coordinates<1, Device>(indices, 4, 1, count); });
    check_error<spvox::InvalidArgument>([&] { graph.result().check(); }, {"rows 0 and 1"});
    indices.copy_from({0, 3, 0, 1});
    CHECK_NOTHROW(graph.replay().check());
    CHECK(graph.result().rows() == 2);
  }

  TEST_CASE("a step that no graph can hold is an error, and the stream stays usable") {
    const Device gpu = device();
    Random random(20);
    const auto points = random_cloud(random, gpu, 50);
    const auto x = spvox::voxelize(points, frame_voxels()).tensor;
    const auto net = frame_net(gpu);
    const auto rows = spvox::Tensor<int, 1, Device>::zeros(gpu, {1});
    const auto bounded = [&] { return spvox::voxelize(points, frame_voxels(50)).tensor; };
    const std::pair<std::function<void()>, std::string> steps[] = {
        {[&] { std::ignore = spvox::voxelize(points, frame_voxels()); }, "spvox::voxelize"},
        {[&] { std::ignore = net(bounded()); }, "spvox::SparseConv3d"},
        {[&] { std::ignore = decltype(x)(x.features(), x.indices(), 10); }, "with a count"},
        {[&] { std::ignore = spvox::gather_rows(x, rows); }, "spvox::gather_rows"},
        {[&] { bounded().coordinates().check(); }, "spvox::check"},
        {[&] { std::ignore = bounded().rows(); }, "read results after"},
        {[&] { rows.copy_from({0}); }, "pinned"},
        {[&] { std::ignore = spvox::Graph(gpu, bounded); }, "spvox::Graph"}};
    for (const auto& step : steps) {
      check_error<spvox::InvalidArgument>(
          [&] { return spvox::Graph(gpu, [&] { return step.first(), 0; }); },
          {"being captured", step.second});
      CHECK((indices_of(spvox::Graph(gpu, bounded).result()) == indices_of(x)));
    }
  }
}

}  // namespace test
