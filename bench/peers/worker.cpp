// Usage: spvox_worker JOB.safetensors
// spvox's side of bench/compare and of the race. It loads the job, and then answers each line:
//   load JOB      "ready", once it has run that job and saved the results
//   time [CALLS]  the seconds that each of that many runs in a row takes
//   peak          the FLOP/s of the CPU on multiply-adds alone
// The first job chooses the device: fp32 on the CPU, and fp16 on a GPU.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <sstream>

#include "../cpp/peak.hpp"
#include "common/device_name.hpp"
#include "tasks.hpp"

namespace {

template <class T, class Device>
auto load(const Device& device, const spvox::StateDict& job) {
  const bench::Tasks<T, Device> tasks(device, job);
  auto task = tasks.make();
  spvox::StateDict results;
  // Which row of a cell the peers' neighbours read is left to chance.
  (job.metadata.contains("distinct_rows") ? tasks.make(true) : task)(&results);
  spvox::io::write_safetensors(job.metadata.at("results"), results);
  std::cout << "ready\n" << std::flush;
  return task;
}

template <class Device, class Task>
double seconds_each(const Device& device, const Task& task, int calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) task(nullptr);
  device.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

template <class T, class Device>
void serve(const Device& device, const spvox::StateDict& first_job, const spvox::Cpu& cpu) {
  auto task = load<T>(device, first_job);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string request;
    std::string argument;
    std::getline(words >> request >> std::ws, argument);
    if (request == "load") {
      task = load<T>(device, spvox::io::read_safetensors(argument));
    } else if (request == "time") {
      const int calls = argument.empty() ? 1 : std::stoi(argument);
      std::cout << seconds_each(device, task, calls) << '\n' << std::flush;
    } else if (request == "peak") {
      std::cout << bench::peak_flops(cpu, 3) << '\n' << std::flush;
    } else {
      example::reject("unknown request: " + line);
    }
  }
}

spvox::Cpu cpu_for(const spvox::StateDict& job) {
  const std::string& wanted = job.metadata.at("instruction_set");
  const auto sets = spvox::supported_instruction_sets();
  const auto named = std::ranges::find(sets, wanted, [](auto set) { return name(set); });
  if (!wanted.empty() && named == sets.end()) example::reject("this CPU has no " + wanted);
  return spvox::Cpu{std::stoi(job.metadata.at("threads")), wanted.empty() ? sets.back() : *named};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) example::reject("this program is started by bench/compare and bench/gpu");
  const spvox::StateDict job = spvox::io::read_safetensors(argv[1]);
  const spvox::Cpu cpu = cpu_for(job);
  if (const auto gpu = example::parse_device(job.metadata.at("device"))) {
#ifdef SPVOX_COMPILED_CUDA
    const spvox::Cuda device{*gpu};
    device.set_tuning(true);  // as the peers do
    serve<spvox::Half>(device, job, cpu);
#else
    example::reject(example::no_cuda);
#endif
  } else {
    serve<float>(cpu, job, cpu);
  }
} catch (const std::exception& error) {
  std::cerr << "spvox_worker: " << error.what() << '\n';
  return 1;
}
