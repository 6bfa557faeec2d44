#include <spvox/spvox.hpp>

#ifdef WITH_SAFETENSORS
#include <spvox/io/safetensors.hpp>
#endif

int main() {
  const spvox::Tensor<float, 2, spvox::Cpu> points(spvox::Cpu{1}, {2, 3}, {0, 0, 0, 1, 1, 1});
  const auto x = spvox::voxelize(points, {.voxel_size = {1, 1, 1}, .range_max = {2, 2, 2}}).tensor;
#ifdef WITH_SAFETENSORS
  spvox::io::write_safetensors("voxels.safetensors", {{{"features", x.features()}}});
#endif
  return x.rows() == 2 ? 0 : 1;
}
