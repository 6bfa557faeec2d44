// The program that introduces spvox. It must compile as it stands, and its last line must not.
#include <spvox/spvox.cuh>

int main() {
  spvox::Cuda gpu{2};
  spvox::Cpu cpu;

  auto points = spvox::io::read_points("000000.bin");
  auto voxels = spvox::voxelize(
      points.to(gpu),
      {.voxel_size = {0.05f, 0.05f, 0.1f}, .range_min = {0, -40, -3}, .range_max = {70.4f, 40, 1}});
  spvox::SparseTensor<float, 3, spvox::Cuda> x = voxels.tensor;

  spvox::SubMConv3d<float, spvox::Cuda> conv{
      gpu, {.in_channels = 4, .out_channels = 16, .kernel_size = 3}};
  auto y = conv(x);

  spvox::SubMConv3d<float, spvox::Cpu> host{
      cpu, {.in_channels = 4, .out_channels = 16, .kernel_size = 3}};
#ifdef LAST_LINE
  host(x);
#endif
}
