// The benchmarks on GPU 0, timed with CUDA events.
#include <algorithm>
#include <memory>
#include <spvox/training.cuh>

#include "alternatives.cuh"
#include "common/stopwatch.cuh"
#include "operators.hpp"
#include "scaling.hpp"
#include "suite.hpp"

namespace {

using example::check;
using spvox::Cuda;
using spvox::Half;

constexpr int peak_threads = 256;
constexpr int peak_rounds = 4096;
constexpr int peak_chains = 8;

/// Independent chains of the instruction that the convolution of `T` uses, on registers alone.
template <class T>
__global__ void __launch_bounds__(peak_threads) peak_kernel(float seed, float* results) {
  const std::uint32_t bits = 0x2c012c01U + threadIdx.x;
  const std::uint32_t fragment[] = {bits, bits + 1, bits + 2, bits + 3};
  float sums[peak_chains][4];
  for (int i = 0; i < 4 * peak_chains; ++i) sums[i / 4][i % 4] = seed * static_cast<float>(i);
#pragma unroll 8
  for (int round = 0; round < peak_rounds; ++round) {
    for (auto& chain : sums) {
      if constexpr (std::is_same_v<T, Half>) {
        spvox::detail::mma(T{}, T{}, chain, fragment, bits, bits);
      } else {
        for (float& sum : chain) sum = fmaf(sum, seed, seed);
      }
    }
  }
  float total = 0;
  for (const auto& chain : sums) total += chain[0] + chain[1] + chain[2] + chain[3];
  results[blockIdx.x * peak_threads + threadIdx.x] = total;
}

template <class T>
double peak_flops(const Cuda& gpu, int multiprocessors) {
  const int blocks = 8 * multiprocessors;
  const spvox::Tensor<float, 2, Cuda> results(gpu, {blocks, peak_threads});
  constexpr double flop_per_link = std::is_same_v<T, Half> ? 2.0 * 16 * 8 * 16 / 32 : 2.0 * 4;
  const double flop = flop_per_link * peak_chains * peak_rounds * peak_threads * blocks;
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const double time = bench::seconds(gpu, [&] {
      peak_kernel<T><<<blocks, peak_threads, 0, gpu.stream()>>>(0.5F, results.data());
      check(cudaGetLastError());
    });
    best = std::max(best, flop / time);
  }
  return best;
}

/// The pass of `with_pairs` as one CUDA graph, with capacities a quarter above the scan's needs.
template <class T>
void add_graph(const bench::Suite<Cuda>& suite, const bench::Points& scan) {
  using Model = spvox::SpMiddleFHD<T, Cuda>;
  const Cuda& gpu = suite.device;
  const auto x = spvox::voxelize(scan.to(gpu), Model::kitti_voxels()).tensor.template cast<T>();
  spvox::SpMiddleFHDOptions options;
  std::size_t stage = 0;
  static_cast<void>(Model(gpu)(x, [&](const auto&, const auto&, const auto& in, const auto& out) {
    if (out.shape() != in.shape()) options.capacities.at(stage++) = out.rows() * 5 / 4 + 1;
  }));
  Model model(gpu, options);
  example::amplify_initial_weights(model);
  x.coordinates().release_pairs();

  const auto graph =
      std::make_shared<spvox::Graph<spvox::SparseTensor<T, 3, Cuda>>>(gpu, [model, x] {
        auto y = model(x);
        x.coordinates().release_pairs();
        return y;
      });
  suite.add("backbone/with_pairs_as_graph", [graph] { graph->replay(); });
}

template <class T>
void add_type(const bench::Points& scan, const std::string& type, int multiprocessors) {
  const Cuda gpu{0};
  const bench::Suite<Cuda> suite{"cuda/" + type, gpu, 10,
                                 [=] { return peak_flops<T>(gpu, multiprocessors); }};
  if constexpr (std::is_same_v<T, Half>) const bench::Alternatives alternatives(suite, scan);
  suite.add_backbone<T>(scan);
  if constexpr (std::is_same_v<T, Half>) {
    suite.add_int8<T>(scan);
    bench::add_operators<T>(suite, scan);
  }
  add_graph<T>(suite, scan);
  bench::add_scaling<T>(suite, scan,
                        [=](const auto& allocator) { return Cuda{0, gpu.stream(), allocator}; });
}

}  // namespace

void bench::add_gpu_benchmarks(const Points& scan) {
  cudaDeviceProp properties{};
  const bool present = cudaGetDeviceProperties(&properties, 0) == cudaSuccess;
  benchmark::AddCustomContext("gpu", present ? properties.name : "none");
  if (!present) return;
  add_type<Half>(scan, "f16", properties.multiProcessorCount);
  add_type<float>(scan, "f32", properties.multiProcessorCount);
}
