#include <memory>

#include "common/cuda_check.cuh"
#include "common/library.hpp"
#include "drive.hpp"
#include "pipeline.hpp"

std::vector<double> realtime::drive_gpu(const std::vector<Frame>& frames, int count, int ordinal) {
  using spvox::Half;
  // For the CUDA calls below; spvox does not need it. A bad ordinal is left for Cuda to report.
  static_cast<void>(cudaSetDevice(ordinal));
  const spvox::Cuda gpu{ordinal};
  const Pipeline<Half, spvox::Cuda> pipeline(gpu);
  spvox::Graph graph(gpu, pipeline);

  const std::size_t bytes = pipeline.map().size() * sizeof(Half);
  Half* host_map = nullptr;
  example::check(cudaMallocHost(&host_map, bytes));
  const std::unique_ptr<Half, cudaError_t (*)(void*)> pinned(host_map, cudaFreeHost);

  return drive(frames, pipeline.direct_maps(gpu, frames), count, [&](const Frame& frame) {
    pipeline.receive(frame);
    const auto& coordinates = graph.replay();
    // A detection head would run here, on the same stream.
    example::check(cudaMemcpyAsync(host_map, pipeline.map().data(), bytes, cudaMemcpyDeviceToHost,
                                   gpu.stream()));
    coordinates.check();  // the one wait
    return host_map;
  });
}
