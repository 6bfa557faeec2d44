#include "common/library.hpp"
#include "trainer.hpp"

std::unique_ptr<train::AnyTrainer> train::trainer_on_gpu(int ordinal, const spvox::Cpu& cpu,
                                                         int classes) {
  // This keeps the CUDA runtime from opening a context on GPU 0. A bad ordinal is left for Cuda to
  // report.
  static_cast<void>(cudaSetDevice(ordinal));
  return std::make_unique<Trainer<spvox::Cuda>>(spvox::Cuda{ordinal}, cpu, classes);
}
