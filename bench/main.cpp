// Usage: spvox_bench [SCAN] [--benchmark_filter=REGEX] [other Google Benchmark flags]
#include <algorithm>
#include <iostream>
#include <set>
#include <utility>

#include "common/street_scene.hpp"
#include "operators.hpp"
#include "scaling.hpp"
#include "suite.hpp"

namespace {

using spvox::Cpu;

/// Independent chains of multiply-adds that never leave the registers.
struct PeakKernel {
  static constexpr int rounds = 1 << 20;

  float seed;
  float* result;
  double* flop;

  template <class Registers>
  SPVOX_INLINE void run() const {
    using Vector = spvox::detail::Vector<float, Registers::bytes>;
    chains<Vector>(std::make_integer_sequence<int, Registers::count * 3 / 4>{});
  }

  template <class Vector, int... Chain>
  SPVOX_INLINE void chains(std::integer_sequence<int, Chain...> /*chains*/) const {
    using Lanes = typename Vector::Type;
    const Lanes factor = Lanes{} + seed;
    Lanes sums[] = {(factor * float{Chain})...};
    for (int round = 0; round < rounds; ++round)
      ((sums[Chain] = sums[Chain] * factor + factor), ...);
    const Lanes total = (sums[Chain] + ...);
    std::memcpy(result, &total, sizeof total);
    *flop = 2.0 * rounds * sizeof...(Chain) * Vector::lanes;
  }
};

/// The best rate of one thread, times the threads.
double peak_flops(const Cpu& cpu) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    float seed = 0.5F;
    float result[16];
    double flop = 0;
    benchmark::DoNotOptimize(seed);
    const double time = bench::seconds(cpu, [&] {
      spvox::detail::run_vectorized(cpu.instruction_set(), PeakKernel{seed, result, &flop});
      benchmark::DoNotOptimize(result);
    });
    best = std::max(best, flop / time);
  }
  return best * cpu.threads();
}

bench::Suite<Cpu> cpu_suite(const Cpu& cpu, const std::string& type) {
  const std::string title = "cpu/" + type + "/" + std::string(name(cpu.instruction_set())) +
                            "/threads:" + std::to_string(cpu.threads());
  return {title, cpu, 1, [cpu] { return peak_flops(cpu); }};
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cerr << "usage: spvox_bench [SCAN] [--benchmark_filter=REGEX]; see --help\n";
    return 1;
  }
  const Cpu all;
  const auto scan = argc == 2 ? spvox::io::read_points(argv[1]) : example::StreetScene{}.scan(all);
  benchmark::AddCustomContext("scan", argc == 2 ? argv[1] : "built-in street scene");

  bench::add_operators<float>(cpu_suite(Cpu{1}, "f32"), scan);
  for (const int threads : std::set{1, all.threads()}) {
    const auto suite = cpu_suite(Cpu{threads}, "f32");
    suite.add_backbone<float>(scan);
    bench::add_scaling<float>(suite, scan,
                              [=](const auto& allocator) { return Cpu{threads, allocator}; });
  }
  if (all.instruction_set() == spvox::InstructionSet::avx512) {
    cpu_suite(Cpu{1, spvox::InstructionSet::avx2}, "f32").add_backbone<float>(scan);
  }
  cpu_suite(Cpu{1}, "f16").add_backbone<spvox::Half>(scan);
#ifdef BENCH_HAS_CUDA
  bench::add_gpu_benchmarks(scan);
#endif
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();  // frees their tensors while CUDA is still loaded
  benchmark::Shutdown();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
