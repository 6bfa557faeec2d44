#include "common/on_gpu.cuh"
#include "run.hpp"

infer::Result infer::run_on_gpu(const Job& job, int ordinal) {
  return run(job, example::current_gpu(ordinal));
}
