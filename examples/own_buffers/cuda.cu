#include "common/cuda_check.cuh"
#include "step.hpp"

own_buffers::Results own_buffers::step_on_gpu(int ordinal) {
  // For the CUDA calls below; spvox does not need it. A bad ordinal is left for Cuda to report.
  static_cast<void>(cudaSetDevice(ordinal));
  const spvox::Cuda gpu{ordinal};
  return step(gpu, [&]<class T>(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    T* memory = nullptr;
    example::check(cudaMalloc(&memory, bytes));
    std::shared_ptr<T> owner(memory, cudaFree);  // which waits for the work on it
    example::check(
        cudaMemcpyAsync(memory, values.data(), bytes, cudaMemcpyHostToDevice, gpu.stream()));
    gpu.synchronize();
    return owner;
  });
}
