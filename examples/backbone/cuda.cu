#include "common/library.hpp"
#include "common/stopwatch.cuh"
#include "run.hpp"

backbone::Result backbone::run_on_gpu(const Job& job, int ordinal) {
  // spvox would work without this, but the stopwatch's events need it, and it keeps the CUDA
  // runtime from opening a context on GPU 0. A bad ordinal is left for Cuda to report.
  static_cast<void>(cudaSetDevice(ordinal));
  return run(job, spvox::Cuda{ordinal});
}
