// Each case mixes devices and must not compile. With no case defined, all is well.
#include <spvox/spvox.cuh>

using spvox::Cpu;
using spvox::Cuda;

// NOLINTBEGIN(misc-use-internal-linkage): nothing calls this code
template <class Device>
struct Parts {
  spvox::SparseTensor<float, 3, Device> x;
  spvox::SubMConv3d<float, Device> conv;
  spvox::BatchNorm1d<float, Device> norm;
  spvox::SpMiddleFHD<float, Device> model;
};

void mix([[maybe_unused]] Parts<Cpu>& cpu, [[maybe_unused]] Parts<Cuda>& gpu) {
#if defined(INPUT_AND_WEIGHTS)
  auto y = cpu.conv(gpu.x);
#elif defined(FEATURES_AND_INDICES)
  spvox::SparseTensor<float, 3, Cuda> y(gpu.x.features(), cpu.x.indices(), {8, 8, 8});
#elif defined(FEATURES_AND_COORDINATES)
  spvox::SparseTensor<float, 3, Cuda> y(cpu.x.features(), gpu.x.coordinates());
#elif defined(RESIDUAL)
  auto y = gpu.conv(gpu.x, {.residual = cpu.x});
#elif defined(FUSED_NORM)
  auto y = gpu.conv(gpu.x, {.norm = cpu.norm});
#elif defined(NORM)
  auto y = gpu.norm(cpu.x);
#elif defined(ASSIGNMENT)
  cpu.x = gpu.x;
#elif defined(SET_WEIGHT)
  gpu.conv.set_weight(cpu.conv.weight());
#elif defined(SEQUENTIAL)
  auto y = spvox::Sequential{gpu.conv, cpu.norm}(gpu.x);
#elif defined(MODEL)
  auto y = cpu.model(gpu.x);
#endif
}
// NOLINTEND(misc-use-internal-linkage)
