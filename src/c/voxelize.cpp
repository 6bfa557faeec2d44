// The voxelizer.
#include <array>
#include <string_view>

#include "call.hpp"

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_voxelize(const spvox_device* device, const spvox_tensor* points,
                            const spvox_voxel_options* options, const spvox_tensor* indices,
                            const spvox_tensor* voxels, const spvox_tensor* counts,
                            const spvox_tensor* point_rows, int64_t* rows) {
  const Call call("voxelize");
  return call.visit(device, [&](const auto& on) {
    const spvox_voxel_options& given = call.given("options", options);
    const auto found = voxelize(call.borrow<const float, 2>("points", on, points),
                                VoxelOptions{.voxel_size = std::to_array(given.voxel_size),
                                             .range_min = std::to_array(given.range_min),
                                             .range_max = std::to_array(given.range_max),
                                             .max_points = given.max_points,
                                             .max_voxels = given.max_voxels,
                                             .padded_points = true});
    const int64_t count = call.given("rows", rows) = found.tensor.rows();
    const auto deliver_rows = [&](std::string_view name, const auto& result,
                                  const spvox_tensor* target) {
      spvox_tensor start = call.given(name, target);
      start.shape[0] = detail::lesser(start.shape[0], count);
      call.deliver(name, result, &start);
    };
    deliver_rows("indices", found.tensor.indices(), indices);
    if (found.points) deliver_rows("voxels", *found.points, voxels);
    deliver_rows("counts", found.point_counts, counts);
    call.deliver("point_rows", found.point_to_voxel, point_rows);
  });
}
