// Voxelizes a few points and runs two sparse convolutions in fp16 on a GPU.
//   nvcc -std=c++20 -O2 -arch=native -I include examples/quickstart.cu
#include <iostream>
#include <spvox/spvox.cuh>

int main() try {
  using spvox::Cuda;
  using spvox::Half;
  const Cuda gpu{0};  // any ordinal, whichever GPU is current

  // x, y, z and reflectance. spvox::io::read_points("000000.bin").to(gpu) reads a KITTI scan.
  const spvox::Tensor<float, 2, Cuda> points(
      gpu, {3, 4}, {1.02F, 0.51F, 0.2F, 0.9F, 1.13F, 0.55F, 0.2F, 0.4F, 7.5F, -3.0F, 1.1F, 0.1F});
  const auto voxels = spvox::voxelize(
      points,
      {.voxel_size = {0.1F, 0.1F, 0.2F}, .range_min = {0, -8, -2}, .range_max = {16, 8, 2}});

  const spvox::Sequential net{
      spvox::SubMConv3d<Half, Cuda>{gpu, {.in_channels = 4, .out_channels = 16}},
      spvox::BatchNorm1d<Half, Cuda>{gpu, {.channels = 16}}, spvox::ReLU{},
      spvox::SparseConv3d<Half, Cuda>{
          gpu, {.in_channels = 16, .out_channels = 32, .stride = 2, .padding = 1}}};
  const auto y = net(voxels.tensor.cast<Half>()).to(spvox::Cpu{});

  std::cout << voxels.tensor.rows() << " voxels in, " << y.rows() << " out, first feature "
            << y.features()(0, 0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
