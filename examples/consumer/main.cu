// Counts the voxels of two points on GPU 0.
#include <iostream>
#include <spvox/spvox.cuh>

int main() try {
  const spvox::Tensor<float, 2, spvox::Cuda> points(spvox::Cuda{0}, {2, 3}, {1, 2, 0, 5, 2, 0});
  const auto voxels = spvox::voxelize(points, {.voxel_size = {1, 1, 1}, .range_max = {8, 8, 8}});
  std::cout << "spvox " << SPVOX_VERSION << ": " << voxels.tensor.rows() << " voxels\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
