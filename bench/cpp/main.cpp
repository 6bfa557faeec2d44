// Usage: spvox_bench [SCAN] [--benchmark_filter=REGEX] [other Google Benchmark flags]
#include <iostream>
#include <set>

#include "common/street_scene.hpp"
#include "operators.hpp"
#include "peak.hpp"
#include "scaling.hpp"
#include "suite.hpp"

namespace {

using spvox::Cpu;

bench::Suite<Cpu> cpu_suite(const Cpu& cpu, const std::string& type,
                            bench::Products products = bench::Products::fp32) {
  const std::string title = "cpu/" + type + "/" + std::string(name(cpu.instruction_set())) +
                            "/threads:" + std::to_string(cpu.threads());
  return {title, cpu, 1, [=] { return bench::peak_flops(cpu, 5, products); }};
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
    cpu_suite(Cpu{threads}, "f32", bench::Products::int8).add_int8<float>(scan);
    bench::add_scaling<float>(suite, scan,
                              [=](const auto& allocator) { return Cpu{threads, allocator}; });
  }
  if (all.instruction_set() == spvox::InstructionSet::avx512) {
    cpu_suite(Cpu{1, spvox::InstructionSet::avx2}, "f32").add_backbone<float>(scan);
  }
  cpu_suite(Cpu{1}, "f16").add_backbone<spvox::Half>(scan);
  cpu_suite(Cpu{1}, "bf16", bench::Products::bf16).add_backbone<spvox::BFloat16>(scan);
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
