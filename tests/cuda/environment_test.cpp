// Drivers, GPUs and callers that differ from the usual. .ci/run has the simulator play the first
// two.
#include "support/dense_convolution.hpp"
#include "support/device.hpp"

namespace test {
namespace {

struct PlainAllocator : spvox::Allocator<Device> {
  void* allocate(const Device& /*gpu*/, std::size_t bytes) override {
    void* memory = nullptr;
    return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : nullptr;
  }

  void deallocate(const Device& gpu, void* memory, std::size_t /*bytes*/) noexcept override {
    cudaStreamSynchronize(gpu.stream());
    cudaFree(memory);
  }
};

}  // namespace

TEST_SUITE("cuda") {
  TEST_CASE("an allocator needs no memory pools") {
    const Device gpu{0, std::make_shared<PlainAllocator>()};
    const auto x = block_of_ones(3).on(gpu);
    CHECK(features_of(unit_layer<spvox::SparseConv3d<float, Device>>(gpu, {1, 1})(x))[0] == 27);
    gpu.release_cached_memory();
    int pools = 0;
    REQUIRE(cudaDeviceGetAttribute(&pools, cudaDevAttrMemoryPoolsSupported, 0) == cudaSuccess);
    if (pools != 0) return;
    check_error<spvox::InvalidArgument>([] { return Device{0}; }, {"no memory pools", "Allocator"});
    check_error<spvox::InvalidArgument>(
        [&] { return spvox::Graph(gpu, [&] { return x.cast<float>(); }); },
        {"no memory pools", "graph"});
  }

  TEST_CASE("pageable memory may change as soon as it has been handed over") {
    std::vector values(1000, 1);
    const spvox::Tensor<int, 1, Device> tensor(device(), {1000}, values);
    std::ranges::fill(values, 2);
    CHECK((tensor.to_vector() == std::vector(1000, 1)));
  }

  TEST_CASE("an error that the caller left unread is reported under its own name") {
    const Device gpu = device();
    gpu.set_pair_method(spvox::PairMethod::sort);  // CUB reads that error; our own kernels do not
    const auto cells = block_of_ones(3);
    const cudaError_t theirs = cudaSetDevice(gpu_count());
    REQUIRE(theirs != cudaSuccess);
    check_error<spvox::Error>([&] { return cells.on(gpu); },
                              {"earlier CUDA call", cudaGetErrorString(theirs)});
    CHECK(cells.on(gpu).rows() == 27);
  }

  TEST_CASE("released memory goes back to the GPU") {
    const Device gpu = device();
    const auto reserved = [&] {
      std::uint64_t bytes = 0;
      REQUIRE(cudaMemPoolGetAttribute(spvox::detail::gpu_state(gpu).pool,
                                      cudaMemPoolAttrReservedMemCurrent, &bytes) == cudaSuccess);
      return bytes;
    };
    static_cast<void>(spvox::Tensor<char, 1, Device>(gpu, {1 << 26}));
    gpu.synchronize();
    CHECK(reserved() >= 1 << 26);
    gpu.release_cached_memory();
    CHECK(reserved() == 0);
  }
}

}  // namespace test
