// One model, frame after frame: bad frames, failing allocations and memory over time.
#include <cstdlib>

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/frame_net.hpp"

namespace test {
namespace {

/// The memory that the handle's pool has taken from the system so far, in any unit.
std::size_t pool_size(const Device& on) {
#ifdef TEST_ON_CUDA
  std::uint64_t bytes = 0;
  on.synchronize();
  REQUIRE(cudaMemPoolGetAttribute(spvox::detail::gpu_state(on).pool, cudaMemPoolAttrReservedMemHigh,
                                  &bytes) == cudaSuccess);
  return bytes;
#else
  return spvox::detail::Access::state(on)->memory.growths();
#endif
}

}  // namespace

TEST_SUITE("frames") {
  TEST_CASE("indices with a count keep the rows before the first bad one, and report it later") {
    const Device on = device();
    Random random(41);
    const auto good = random_input<float, 3>(random, 6, 60, 4, 2);
    const auto net = frame_net(on, 54);
    const auto run = [&](const Input<>& input, int count, int kept) {
      const spvox::Coordinates<3, Device> cells(
          spvox::Tensor<int, 2, Device>(on, {60, 4}, input.cells().indices), 6, 2,
          spvox::Tensor<int, 1, Device>(on, {1}, {count}));
      const auto y =
          net(spvox::SparseTensor(tensor_on<float, 2>(on, {60, 4}, input.features), cells));
      Input<> start = good;
      start.indices.resize(kept);
      start.features.resize(4 * start.indices.size());
      CHECK(cells.rows() == kept);
      CHECK(same_bits(y.dense().to_vector(), net(start.on(on)).dense().to_vector()));
      y.to(spvox::Cpu{1}).coordinates().check();
    };
    const auto with = [&](int row, const Index<3>& index) {
      Input<> input = good;
      input.indices[row] = index;
      input.indices[50] = {0, 0, 0, 1 << 30};
      return input;
    };
    using spvox::InvalidArgument;
    check_error<InvalidArgument>(
        [&] { run(with(17, {0, 0, 6, 0}), 60, 17); },
        {"spvox::Coordinates: row 17 has y = 6, outside the grid [6, 6, 6]"});
    check_error<InvalidArgument>([&] { run(with(0, {2, 0, 0, 0}), 60, 0); }, {"batch index 2"});
    check_error<InvalidArgument>([&] { run(with(30, good.indices[4]), 60, 30); },
                                 {"rows 4 and 30"});
    check_error<InvalidArgument>([&] { run(good, -5, 0); }, {"got -5"});
    check_error<spvox::CapacityError>([&] { run(good, 61, 60); }, {"60 rows", "at least 61"});
    for (const int count : {30, 0}) CHECK_NOTHROW(run(with(30, good.indices[4]), count, count));
    CHECK_NOTHROW(run(good, 60, 60));
  }

  TEST_CASE("the frame after an overflow is right") {
    const Device on = device();
    Random random(42);
    const auto net = frame_net(on, 60);
    const auto frame = [&](const auto& points) {
      const auto y = net(spvox::voxelize(points, frame_voxels(100)).tensor);
      y.coordinates().check();
      return y.dense().to_vector();
    };
    const auto small = random_cloud(random, on, 7);
    const auto expected = frame_net(on)(spvox::voxelize(small, frame_voxels()).tensor).dense();
    for (const auto& [points, operation] : {std::pair(400, "voxelize"), {90, "SparseConv3d"}}) {
      const auto cloud = random_cloud(random, on, points);
      check_error<spvox::CapacityError>([&] { return frame(cloud); }, {operation});
      CHECK(same_bits(frame(small), expected.to_vector()));
    }
  }

  TEST_CASE("state that is carried between frames can shed its checks") {
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device on = device_with(allocator);
    Random random(46);
    const auto points = random_cloud(random, on, 9);
    auto map = spvox::voxelize(points, frame_voxels(4)).tensor;
    check_error<spvox::CapacityError>([&] { map.coordinates().check(); }, {"capacity is 4"});
    std::vector<std::size_t> used;
    for (int frame = 0; frame < 4; ++frame) {
      map = {map.features(), map.coordinates().without_checks()};
      map = spvox::add_union(map, spvox::voxelize(points, frame_voxels(9)).tensor, 9);
      CHECK_NOTHROW(map.coordinates().check());
      used.push_back(allocator->used);
    }
    CHECK(used.back() == used.front());
  }

  TEST_CASE("each allocation of a frame may fail") {
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device on = device_with(allocator);
    Random random(43);
    const auto points = random_cloud(random, on, 30);
    const spvox::SparseInverseConv3d<float, Device> up(on, {3, 2});
    for (const auto capacity : {std::optional<int>(), std::optional(125)}) {
      const auto net = frame_net(on, capacity);
      const auto frame = [&] {
        const auto x = spvox::voxelize(points, frame_voxels(capacity)).tensor;
        const auto y = up(net(x), x.coordinates());
        y.coordinates().check();
        return y.dense().to_vector();
      };
      allocator->calls_to_failure = -1;
      const auto expected = frame();
      const std::int64_t allocations = -1 - allocator->calls_to_failure;
      const std::size_t used = allocator->used;
      CHECK(allocations > 20);
      for (std::int64_t failing = 1; failing <= allocations; ++failing) {
        allocator->calls_to_failure = failing;
        check_error<spvox::OutOfMemory>(frame, {"no room"});
        CHECK(allocator->used == used);
        CHECK(same_bits(frame(), expected));
      }
    }
  }

  TEST_CASE("a failed allocation leaves no broken pairs in the cache") {
    const auto allocator = std::make_shared<CountingAllocator<Device>>();
    const Device on = device_with(allocator);
    const auto x = block_of_ones(3, 4).on(on);
    const auto net = frame_net(on);
    const auto expected = features_of(net(x));
    for (int failing = 1; allocator->calls_to_failure <= 0; ++failing) {
      x.coordinates().release_pairs();
      allocator->calls_to_failure = failing;
      try {
        static_cast<void>(net(x));
      } catch (const spvox::OutOfMemory&) {
        CHECK(same_bits(features_of(net(x)), expected));
      }
    }
  }

  TEST_CASE("an allocator's memory must be aligned") {
    struct Odd : CountingAllocator<Device> {
      void* allocate(const Device& on, std::size_t bytes) override {
        return static_cast<char*>(CountingAllocator::allocate(on, bytes + 4)) + 4;
      }
      void deallocate(const Device& on, void* memory, std::size_t bytes) noexcept override {
        CountingAllocator::deallocate(on, static_cast<char*>(memory) - 4, bytes + 4);
      }
    };
    const auto odd = std::make_shared<Odd>();
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::Tensor<float, 1, Device>(device_with(odd), {4}); }, {"multiple of 16"});
    CHECK(odd->used == 0);
  }

  TEST_CASE("with capacities, the pool stops growing") {
    const Device on = device_with(nullptr);
    Random random(44);
    const auto net = frame_net(on, 125);
    const spvox::Tensor<int, 1, Device> count(on, {1});
    const auto records = spvox::PointRecords(random_cloud(random, on, 300)).with_count(count);
    const auto frame = [&](int points) {
      count.copy_from({points});
      net(spvox::voxelize(records, frame_voxels(300)).tensor).coordinates().check();
    };
    std::vector<int> sizes{1, 300, 0, 17, 120, 299, 64};
    // The CPU's temporaries follow the rows in use. A GPU's follow the capacities alone.
    for (const int points : std::span(sizes).first(std::is_same_v<Device, spvox::Cpu> ? 7 : 1))
      frame(points);
    const std::size_t size = pool_size(on);
    for (int round = 0; round < 3; ++round) {
      std::ranges::next_permutation(sizes);
      for (const int points : sizes) frame(points);
    }
    CHECK(pool_size(on) == size);
  }
}

TEST_SUITE("many_frames" * doctest::skip(!std::getenv("SPVOX_TEST_LARGE"))) {
  TEST_CASE("memory stays flat over 10,000 frames of varying size") {
    const Device on = device_with(nullptr);
    Random random(45);
    const spvox::SubMConv3d<float, Device> conv(on, {4, 4, {1, 1, 3}});
    const auto points = random_cloud(random, on, 24);
    std::size_t early = 0;
    for (int frame = 0; frame < 10000; ++frame) {
      const auto cloud = points.slice(0, random.between(0, 24));
      static_cast<void>(conv(spvox::voxelize(cloud, frame_voxels()).tensor));
      if (frame == 1000) early = pool_size(on);
    }
    CHECK(pool_size(on) == early);
  }
}

}  // namespace test
