// Compiles the C++ of the docs that needs a GPU.
#include <spvox/spvox.cuh>

// NOLINTBEGIN(bugprone-suspicious-include, misc-use-internal-linkage): nothing calls this code
#include "new_operator.inc"

auto readme() {
#include "opening.inc"
  return clamp(y, 6);
}

struct Message {
  std::vector<std::uint8_t> data;
};

void run_head(cudaStream_t stream);

void node(const spvox::Cuda& gpu, const spvox::SpMiddleFHD<spvox::Half, spvox::Cuda>& model,
          const spvox::PointLayout& layout, const spvox::VoxelOptions& voxel_options,
          int most_points, float* head_input, const Message& message, int points) {
#include "frame_graph.inc"
}
// NOLINTEND(bugprone-suspicious-include, misc-use-internal-linkage)
