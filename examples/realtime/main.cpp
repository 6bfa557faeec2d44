// Runs a backbone as a perception node does: frame after frame, with every size stated beforehand.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <optional>

#include "common/command_line.hpp"
#include "drive.hpp"
#include "pipeline.hpp"

namespace realtime {
namespace {

std::vector<double> drive_cpu(const std::vector<Frame>& frames, int count) {
  const spvox::Cpu cpu;
  const Pipeline<float, spvox::Cpu> pipeline(cpu);
  return drive(frames, pipeline.direct_maps(cpu, frames), count, [&](const Frame& frame) {
    pipeline.receive(frame);
    pipeline().check();
    return pipeline.map().data();
  });
}

void run(const std::optional<int>& gpu, int count) {
  const std::vector<Frame> frames = built_in_frames();
#ifdef EXAMPLE_HAS_CUDA
  std::vector<double> latencies = gpu ? drive_gpu(frames, count, *gpu) : drive_cpu(frames, count);
#else
  if (gpu) example::reject(example::no_cuda);
  std::vector<double> latencies = drive_cpu(frames, count);
#endif
  std::ranges::sort(latencies);
  std::cout << "device: "
            << (gpu ? "cuda:" + std::to_string(*gpu) + ", f16, one graph" : "cpu, f32")
            << "\nweights: seeded, not trained\npoints, in turn:";
  for (const Frame& frame : frames) std::cout << ' ' << frame.size();
  std::cout << "\nframes: " << count << ", each equal to the direct call\n"
            << std::fixed << std::setprecision(3)
            << "median: " << (latencies[(count - 1) / 2] + latencies[count / 2]) / 2
            << " ms\nworst: " << latencies.back() << " ms\n";
}

}  // namespace
}  // namespace realtime

int main(int argc, char** argv) try {
  std::optional<int> gpu;
  int frames = 20;
  example::CommandLine line(
      "Runs small built-in frames of varying size through SpMiddleFHD, and reports the latency.");
  line.add_device(gpu, "default cpu, in fp32; a GPU replays one graph in fp16");
  line.add_count("--frames", frames, 1, "default 20");
  if (line.read(argc, argv)) realtime::run(gpu, frames);
} catch (const std::exception& error) {
  std::cerr << "realtime: " << error.what() << '\n';
  return 1;
}
