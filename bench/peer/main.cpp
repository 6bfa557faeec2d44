// Usage: spvox_worker JOB.safetensors
// spvox's side of compare.py, which starts it.
#include <algorithm>
#include <iostream>

#include "../peak.hpp"
#include "common/command_line.hpp"
#include "tasks.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) example::reject("this program is started by bench/compare");
  const spvox::StateDict job = spvox::io::read_safetensors(argv[1]);
  if (const auto gpu = example::parse_device(job.metadata.at("device"))) {
#ifdef BENCH_HAS_CUDA
    bench::serve_on_gpu(job, *gpu);
    return 0;
#else
    example::reject(example::no_cuda);
#endif
  }
  const std::string& wanted = job.metadata.at("instruction_set");
  const auto sets = spvox::supported_instruction_sets();
  const auto named = std::ranges::find(sets, wanted, [](auto set) { return name(set); });
  if (!wanted.empty() && named == sets.end()) example::reject("this CPU has no " + wanted);
  const spvox::Cpu cpu{std::stoi(job.metadata.at("threads")),
                       wanted.empty() ? sets.back() : *named};
  bench::serve<float>(cpu, job, [&] { return bench::peak_flops(cpu, 3); });
} catch (const std::exception& error) {
  std::cerr << "spvox_worker: " << error.what() << '\n';
  return 1;
}
