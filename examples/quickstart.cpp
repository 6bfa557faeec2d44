// Voxelizes a few points and runs two sparse convolutions on the CPU.
//   g++ -std=c++20 -O2 -pthread -I include examples/quickstart.cpp
#include <iostream>
#include <spvox/spvox.hpp>

int main() try {
  using spvox::Cpu;
  const Cpu cpu;

  // x, y, z and reflectance. spvox::io::read_points("000000.bin") reads a KITTI scan.
  const spvox::Tensor<float, 2, Cpu> points(
      cpu, {3, 4}, {1.02F, 0.51F, 0.2F, 0.9F, 1.13F, 0.55F, 0.2F, 0.4F, 7.5F, -3.0F, 1.1F, 0.1F});
  const auto voxels = spvox::voxelize(
      points,
      {.voxel_size = {0.1F, 0.1F, 0.2F}, .range_min = {0, -8, -2}, .range_max = {16, 8, 2}});

  const spvox::Sequential net{
      spvox::SubMConv3d<float, Cpu>{cpu, {.in_channels = 4, .out_channels = 16}},
      spvox::BatchNorm1d<float, Cpu>{cpu, {.channels = 16}}, spvox::ReLU{},
      spvox::SparseConv3d<float, Cpu>{
          cpu, {.in_channels = 16, .out_channels = 32, .stride = 2, .padding = 1}}};
  const auto y = net(voxels.tensor);

  std::cout << voxels.tensor.rows() << " voxels in, " << y.rows() << " out, first feature "
            << y.features()(0, 0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
