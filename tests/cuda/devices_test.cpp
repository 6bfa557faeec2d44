// Which GPU does the work.
#include <future>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/frame_net.hpp"

namespace test {
namespace {

int current_gpu() {
  int ordinal = -1;
  REQUIRE(cudaGetDevice(&ordinal) == cudaSuccess);
  return ordinal;
}

}  // namespace

TEST_SUITE("cuda") {
  TEST_CASE("an ordinal or a pointer that is no GPU's is an error") {
    check_error<spvox::InvalidArgument>([] { return spvox::Cuda{gpu_count()}; },
                                        {"there is no cuda:"});
    check_error<spvox::InvalidArgument>([] { return spvox::Cuda{-1}; }, {"cuda:-1"});
    float host[4] = {};
    check_error<spvox::DeviceMismatch>(
        [&] { return spvox::Tensor<float, 1, Device>::borrow(device(), {4}, host); },
        {"host memory"});
    CHECK(cudaGetLastError() == cudaSuccess);
  }

  TEST_CASE("the bound GPU gives the CPU's answer, and the current one stays current") {
    const auto output = [](const auto& on) {
      using On = std::decay_t<decltype(on)>;
      Random random(15);
      std::vector<spvox::Tensor<float, 2, On>> clouds;
      clouds.reserve(3);
      for (int i = 0; i < 3; ++i)
        clouds.emplace_back(on, spvox::Shape<2>{500, 3}, random.values(1500));
      const auto voxels = spvox::voxelize(clouds, {{0.01F, 0.01F, 0.01F}, {-1, -1, -1}, {1, 1, 1}});
      const auto y = spvox::SubMConv3d<float, On>(on, {3, 6})(voxels.tensor);
      CHECK(current_gpu() == 0);
      return std::pair(indices_of(y), features_of(y));
    };
    const auto expected = output(spvox::Cpu{1});
    const auto actual = output(device());
    CHECK((actual.first == expected.first));
    CHECK(relative_error(actual.second, expected.second) < 1e-6);
    CHECK(current_gpu() == 0);
  }
}

TEST_SUITE("several_gpus" * doctest::skip(gpu_count() < 2)) {
  using Subm = spvox::SubMConv3d<float, Device>;

  TEST_CASE("operands on two GPUs are an error, and moving one mends it") {
    using spvox::DeviceMismatch;
    const Device here = device();
    const Device there{here.ordinal() - 1};
    const auto x = block_of_ones(3, 4).on(here);
    const auto far = x.to(there);
    auto conv = unit_layer<Subm>(here, {4, 4});
    const spvox::BatchNorm1d<float, Device> far_norm(there, {4});
    check_error<DeviceMismatch>(
        [&] { return conv(far); },
        {"spvox::SubMConv3d: the input is on cuda:" + std::to_string(there.ordinal()) +
         " but the weights are on cuda:" + std::to_string(here.ordinal()) +
         "; move one with .to(device)"});
    check_error<DeviceMismatch>([&] { return conv(x, {.residual = far}); }, {"residual"});
    check_error<DeviceMismatch>([&] { return conv(x, {.norm = far_norm}); }, {"batch norm"});
    check_error<DeviceMismatch>([&] { return far_norm(x); }, {"batch norm"});
    check_error<DeviceMismatch>([&] { conv.set_weight(conv.weight().to(there)); }, {"weight"});
    check_error<DeviceMismatch>([&] { return decltype(x)(x.features(), far.indices(), 3); },
                                {"indices"});
    check_error<DeviceMismatch>([&] { return decltype(x)(x.features(), far.coordinates()); },
                                {"coordinates"});
    check_error<DeviceMismatch>(
        [&] { return spvox::voxelize({x.features(), far.features()}, {{1, 1, 1}, {}, {2, 2, 2}}); },
        {"cloud"});
    const spvox::Tensor<int, 1, Device> far_rows =
        spvox::Tensor<int, 1, Device>::zeros(there, {27});
    const spvox::VoxelOptions cube{{1, 1, 1}, {}, {2, 2, 2}};
    auto far_conv = conv.to(there);
    spvox::SGD optimizer(here, conv);
    spvox::Tape far_tape(there, far_conv);
    const auto far_gradients =
        far_tape.backward(spvox::mean_squared_error(far_conv(far_tape.track(far)), far));
    const auto pairs = conv.pairs(x.coordinates());
    const std::function<void()> mixes[] = {
        [&] { std::ignore = spvox::backward(conv, x, far.features()); },
        [&] { std::ignore = spvox::Tape(there, conv); },
        [&] { std::ignore = spvox::Tape(here, conv).track(far); },
        [&] { optimizer.step(conv, far_gradients); },
        [&] { optimizer.step(far_conv, far_gradients); },
        [&] {
          std::ignore = spvox::convolve(far, pairs, spvox::pack_weight<float>(far_conv.weight()));
        },
        [&] {
          spvox::convolve_into(x, pairs, spvox::pack_weight<float>(conv.weight()), far.features());
        },
        [&] { std::ignore = spvox::pool(far.features(), pairs, spvox::Reduction::max); },
        [&] { std::ignore = spvox::layer_norm(x, {far_norm.weight(), far_norm.bias()}); },
        [&] { spvox::borrow_parameter(conv, "weight", far_conv.weight()); },
        [&] { std::ignore = spvox::add(x, far); },
        [&] { x.dense_into(far.dense()); },
        [&] { std::ignore = spvox::PointRecords(x.features()).with_count(far_rows); },
        [&] { std::ignore = spvox::Coordinates<3, Device>(x.indices(), 3, 1, far_rows); },
        [&] { std::ignore = spvox::concatenate(x, far); },
        [&] { std::ignore = spvox::add_union(x, far); },
        [&] { std::ignore = spvox::prune(x, far_rows); },
        [&] { std::ignore = spvox::gather_rows(x, far_rows); },
        [&] { std::ignore = spvox::find_rows(x.coordinates(), far.indices()); },
        [&] { std::ignore = spvox::features_at(x, far.indices()); },
        [&] {
          std::ignore =
              spvox::merge_duplicates(x.features(), far.indices(), x.shape(), 1, spvox::Merge::sum);
        },
        [&] { std::ignore = spvox::voxels_to_points(x, spvox::voxelize(far.features(), cube)); },
        [&] { std::ignore = spvox::Embedding<float, Device>(here, {2, 2})(far_rows); },
        [&] { std::ignore = spvox::Linear<float, Device>(here, {4, 4})(far); },
        [&] { std::ignore = spvox::LayerNorm<float, Device>(here, {4})(far); },
        [&] {
          std::ignore =
              spvox::SparseInverseConv3d<float, Device>(here, {4, 4})(x, far.coordinates());
        }};
    for (const auto& mix : mixes) check_error<DeviceMismatch>(mix, {"move one with .to(device)"});
    CHECK(features_of(conv(x))[52] == 108);
    CHECK(features_of(conv.to(there)(far))[52] == 108);
    CHECK(current_gpu() == 0);
  }

  TEST_CASE("a copy of one model runs on each GPU, from a thread of its own") {
    const spvox::Cpu cpu{1};
    Random random(21);
    const auto cloud = random_cloud(random, cpu, 200);
    const auto expected = frame_net(cpu)(spvox::voxelize(cloud, frame_voxels()).tensor).dense();
    const Device first{0};
    const auto net = frame_net(first, 125);
    const auto points = cloud.to(first);

    std::vector<std::future<spvox::Tensor<float, 5, Device>>> maps;
    maps.reserve(gpu_count());
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      maps.push_back(std::async(std::launch::async, [&, ordinal] {
        const Device gpu{ordinal};
        spvox::Graph graph(gpu, [own = net.to(gpu), input = points.to(gpu)] {
          return own(spvox::voxelize(input, frame_voxels(200)).tensor);
        });
        for (int frame = 0; frame < 3; ++frame) graph.replay().coordinates().check();
        return graph.result().dense().to(first);
      }));
    }
    for (auto& map : maps)
      CHECK(relative_error(map.get().to_vector(), expected.to_vector()) < 1e-6);
  }

  TEST_CASE("an allocator that gives another GPU's memory is an error") {
    struct Stray : CountingAllocator<Device> {
      spvox::Tensor<char, 1, Device> memory{Device{0}, {16}};

      void* allocate(const Device& /*gpu*/, std::size_t /*bytes*/) override {
        return memory.data();
      }
      void deallocate(const Device& /*gpu*/, void* /*memory*/,
                      std::size_t /*bytes*/) noexcept override {}
    };
    check_error<spvox::DeviceMismatch>(
        [] { return spvox::Tensor<char, 1, Device>(Device{1, std::make_shared<Stray>()}, {16}); },
        {"spvox::Allocator", "cuda:0", "cuda:1"});
  }

  TEST_CASE("a stream or a pointer of another GPU is an error") {
    const Device first{0};
    const spvox::Tensor<float, 1, Device> memory(first, {4});
    check_error<spvox::DeviceMismatch>([&] { return Device{1, first.stream()}; },
                                       {"stream", "cuda:1"});
    check_error<spvox::DeviceMismatch>([&] { return Device{1}.on_stream(first.stream()); },
                                       {"stream", "cuda:1"});
    check_error<spvox::DeviceMismatch>(
        [&] { return decltype(memory)::borrow(Device{1}, {4}, memory.data()); },
        {"cuda:0", "cuda:1"});
    CHECK(cudaGetLastError() == cudaSuccess);
  }
}

}  // namespace test
