// Takes a batch of raw points through a submanifold convolution, on the GPU that you name.
//   nvcc -std=c++20 -O2 -arch=native -I include examples/point_batch.cu && ./a.out 2
#include <iostream>
#include <random>
#include <spvox/spvox.cuh>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  using spvox::Cuda;
  const Cuda gpu{argc > 1 ? std::stoi(argv[1]) : 0};  // whichever GPU is current

  std::mt19937 random(1);
  std::uniform_real_distribution<float> position(-1, 1);
  std::vector<spvox::Tensor<float, 2, Cuda>> batch;
  for (const int points : {500, 300, 700}) {
    std::vector<float> xyz(3 * static_cast<std::size_t>(points));
    for (float& value : xyz) value = position(random);
    batch.emplace_back(gpu, spvox::Shape<2>{points, 3}, xyz);
  }

  const auto voxels = spvox::voxelize(
      batch, {.voxel_size = {0.1F, 0.1F, 0.1F}, .range_min = {-1, -1, -1}, .range_max = {1, 1, 1}});
  const spvox::SubMConv3d<float, Cuda> conv{gpu, {.in_channels = 3, .out_channels = 6}};
  const auto per_point = spvox::voxels_to_points(conv(voxels.tensor), voxels).to(spvox::Cpu{});

  std::cout << per_point.extent(0) << " points in " << voxels.tensor.rows()
            << " voxels on cuda:" << gpu.ordinal() << ", first feature " << per_point(0, 0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
