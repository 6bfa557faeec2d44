#include "common/on_gpu.cuh"
#include "run.hpp"

backbone::Result backbone::run_on_gpu(const Job& job, int ordinal) {
  return run(job, example::current_gpu(ordinal));
}
