// Convolves the voxels of two points on the CPU, and with any argument on GPU 0.
#include <iostream>
#include <spvox/compiled.hpp>

namespace {

template <class Device>
void run(const Device& device) {
  const spvox::Tensor<float, 2, Device> points(device, {2, 3}, {1, 2, 0, 5, 2, 0});
  const auto voxels = spvox::voxelize(points, {.voxel_size = {1, 1, 1}, .range_max = {8, 8, 8}});
  const spvox::SparseConv3d<float, Device> conv(device, {.in_channels = 3, .out_channels = 8});
  std::cout << voxels.tensor.rows() << " voxels in, " << conv(voxels.tensor).rows() << " out\n";
}

}  // namespace

int main(int argc, char** /*argv*/) try {
  if (argc == 1) {
    run(spvox::Cpu{});
    return 0;
  }
#ifdef SPVOX_COMPILED_CUDA
  run(spvox::Cuda{0});
#else
  std::cerr << "this spvox::compiled was built without CUDA\n";
  return 1;
#endif
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
