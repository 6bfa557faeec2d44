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

  TEST_CASE("lists of pairs built in a capture serve only its graph") {
    const Device gpu{0};
    const auto x = block_of_ones(3).on(gpu);
    const auto conv = unit_layer<spvox::SubMConv3d<float, Device>>(gpu, {1, 1});
    const auto pairs = conv.pairs(x.coordinates());
    const auto gradient = [&] {
      return spvox::backward(conv, x, x.features(), {false}).weight.value();
    };
    const spvox::Graph graph(gpu, gradient);
    CHECK(values_of(gradient())[0] == 8);
    CHECK(values_of(graph.result())[13] == 27);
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

  TEST_CASE("look-ups, merging and the loss run in a graph, which reports their bad input") {
    const Device gpu = device();
    const spvox::Tensor<int, 1, Device> rows(gpu, {3}, {2, 0, 2});
    const spvox::Tensor<int, 1, Device> labels(gpu, {2}, {1, 0});
    const spvox::Tensor<int, 2, Device> cells(gpu, {3, 2}, {0, 1, 0, 0, 0, 1});
    const auto frame = [=, table = spvox::Embedding<float, Device>(gpu, {3, 4})] {
      const auto x = spvox::gather_rows(table(rows), rows);
      return spvox::cross_entropy(spvox::merge_duplicates<1>(x, cells, 2, 1, spvox::Merge::mean, 2),
                                  labels);
    };
    spvox::Graph graph(gpu, frame);
    labels.copy_from({7, 0});
    graph.replay();
    check_error<spvox::InvalidArgument>([&] { graph.check(); }, {"cross_entropy", "label 7"});
    rows.copy_from({0, 3, 1});
    graph.replay();
    check_error<spvox::InvalidArgument>([&] { graph.check(); },
                                        {"Embedding", "index 3 at position 1"});
    rows.copy_from({0, 2, 1});
    labels.copy_from({3, 2});
    CHECK(same_bits(graph.replay().to_vector(), frame().to_vector()));
    CHECK_NOTHROW(graph.check());
  }

  TEST_CASE("a failed capture leaves no pairs to use, and no memory to free") {
    const Device gpu{0};
    const auto conv = unit_layer<spvox::SubMConv3d<float, Device>>(gpu, {1, 1});
    for (const bool goes_on : {false, true}) {
      const auto x = block_of_ones(3).on(gpu);
      REQUIRE(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeThreadLocal) ==
              cudaSuccess);
      const auto y = conv(x);
      CHECK(cudaStreamSynchronize(gpu.stream()) != cudaSuccess);
      if (goes_on) CHECK_THROWS_AS(static_cast<void>(conv(x)), spvox::CudaError);
      cudaGraph_t graph = nullptr;
      CHECK(cudaStreamEndCapture(gpu.stream(), &graph) != cudaSuccess);
      static_cast<void>(cudaGetLastError());
      CHECK(features_of(conv(x))[13] == 27);
      x.coordinates().release_pairs();

      CHECK_THROWS_AS(spvox::Graph(gpu,
                                   [&] {
                                     auto result = conv(x);
                                     static_cast<void>(cudaStreamSynchronize(gpu.stream()));
                                     return result;
                                   }),
                      spvox::CudaError);
      CHECK(features_of(conv(x))[13] == 27);
    }
    CHECK_NOTHROW(gpu.release_cached_memory());
    CHECK(cudaGetLastError() == cudaSuccess);
  }

  TEST_CASE("graphs that come and go leave no memory with their input") {
    const Device gpu{0};
    const auto x = block_of_ones(4).on(gpu);
    const auto conv = unit_layer<spvox::SubMConv3d<float, Device>>(gpu, {1, 1});
    const auto free_after = [&](int graphs) {
      for (int i = 0; i < graphs; ++i)
        CHECK(features_of(spvox::Graph(gpu, [&] { return conv(x); }).result())[0] == 8);
      gpu.release_cached_memory();
      std::size_t free = 0;
      std::size_t total = 0;
      REQUIRE(cudaMemGetInfo(&free, &total) == cudaSuccess);
      return free;
    };
    const std::size_t first = free_after(1);
    CHECK(free_after(50) >= first);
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
        {[&] {
           std::ignore =
               spvox::merge_duplicates(x.features(), x.indices(), x.shape(), 1, spvox::Merge::sum);
         },
         "spvox::merge_duplicates"},
        {[&] { gpu.release_cached_memory(); }, "spvox::release_cached_memory"},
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
