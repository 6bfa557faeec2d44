#include <spvox/training.cuh>

#include "tasks.hpp"

void bench::serve_on_gpu(const spvox::StateDict& job, int ordinal) {
  serve<spvox::Half>(spvox::Cuda{ordinal}, job, [] { return 0.0; });
}
