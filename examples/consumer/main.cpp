// Counts the voxels of a point cloud, or of two points if it is given no file.
#include <iostream>
#include <spvox/spvox.hpp>

int main(int argc, char** argv) try {
  using Points = spvox::Tensor<float, 2, spvox::Cpu>;
  const Points points =
      argc > 1 ? spvox::io::read_points(argv[1]) : Points(spvox::Cpu{}, {2, 3}, {1, 2, 0, 5, 2, 0});
  const auto voxels = spvox::voxelize(
      points,
      {.voxel_size = {0.1F, 0.1F, 0.1F}, .range_min = {-80, -80, -8}, .range_max = {80, 80, 8}});
  std::cout << "spvox " << SPVOX_VERSION << ": " << voxels.tensor.rows() << " voxels\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
