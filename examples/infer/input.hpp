// The voxels that the network takes, from a file of them or from a scan.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <spvox/io/safetensors.hpp>
#include <string>
#include <utility>
#include <vector>

#include "arguments.hpp"

namespace infer {

/// What a network asks of its input.
struct Needs {
  std::vector<int> grid;  // none for signed cells
  int channels;
  std::optional<spvox::AxisOrder> axis_order;
  std::optional<spvox::VoxelSettings> settings;
};

struct Input {
  spvox::Tensor<const std::int32_t, 2, spvox::Cpu> indices;
  spvox::Tensor<float, 2, spvox::Cpu> features;
  int batch_size = 1;
  std::vector<std::string> notes{};
  std::array<double, 3> origin{};
  std::vector<int> fitted_grid{};  // if the model's settings have no range
};

inline std::string listed(const auto& values) {
  std::string list;
  for (const auto value : values) list += (list.empty() ? "" : ",") + std::to_string(value);
  return list;
}

inline Input read_voxels(const std::string& path, const spvox::Cpu& cpu) {
  const spvox::StateDict dict = spvox::io::read_safetensors(path);
  const auto matrix = [&]<class T>(const std::string& key, T, const std::string& type) {
    const auto found = dict.tensors.find(key);
    if (found == dict.tensors.end()) reject(path + " has no tensor '" + key + "'");
    const spvox::StoredTensor& stored = found->second;
    if (stored.shape().size() != 2 || !stored.converts_to<T>()) {
      reject(path + " has '" + key + "' as " + stored.type_name() + " [" + listed(stored.shape()) +
             "]; save a matrix of " + type);
    }
    return stored.to<T, 2>(cpu);
  };
  const auto indices = [&] {
    const auto found = dict.tensors.find("indices");
    if (found == dict.tensors.end() || !found->second.converts_to<std::int64_t>())
      return matrix("indices", std::int32_t{}, "int32 or int64");
    const auto wide = matrix("indices", std::int64_t{}, "int32 or int64");
    for (const std::int64_t index : wide.to_vector()) {
      if (!std::in_range<std::int32_t>(index))
        reject(path + " has the index " + std::to_string(index) + ", which is outside every grid");
    }
    return wide.cast<std::int32_t>();
  };
  Input input{indices(), matrix("features", float{}, "floats")};
  for (std::int64_t i = 0; i < input.indices.size(); i += input.indices.extent(1))
    input.batch_size = std::max(input.batch_size, std::min(input.indices.data()[i], 1 << 30) + 1);
  return input;
}

/// Where the reader chose an origin, a range that is nearer to that than to 0 is in the file's own
/// coordinates, and moves with the points. Any other counts from the origin.
inline void place_range(const Arguments& arguments, const std::array<double, 3>& origin,
                        spvox::VoxelOptions& options) {
  const auto& range = arguments.range;
  const auto distance = [&](const std::array<double, 3>& place) {
    double sum = 0;
    for (int axis = 0; axis < 3; ++axis)
      sum += std::max({range[axis] - place[axis], place[axis] - range[3 + axis], 0.0});
    return sum;
  };
  const bool moves = origin != arguments.reading.origin && distance(origin) <= distance({});
  for (int axis = 0; axis < 3; ++axis) {
    const double shift = moves ? origin[axis] : 0;
    options.range_min[axis] = static_cast<float>(range[axis] - shift);
    options.range_max[axis] = static_cast<float>(range[3 + axis] - shift);
  }
}

/// The means of the points in each cell, `floor(position / voxel_size)`.
inline spvox::SparseTensor<float, 3, spvox::Cpu> signed_voxels(const Arguments& arguments,
                                                               const example::Points& points,
                                                               std::vector<std::string>& notes) {
  if (arguments.has_range || arguments.voxels.max_points)
    reject("the model takes signed cells, and so all points; leave out --range and --max-points");
  const auto& size = arguments.voxels.voxel_size;
  if (!(std::ranges::min(size) > 0)) reject("--voxel-size must be above 0");
  const bool z_first = arguments.axis_order == spvox::AxisOrder::zyx;
  const std::int64_t channels = points.extent(1);
  std::vector<float> positions;
  std::vector<float> features;
  for (const float* point = points.data(); point < points.data() + points.size();
       point += channels) {
    if (!std::all_of(point, point + 3, [](float value) { return std::isfinite(value); })) continue;
    positions.push_back(0);
    for (const int axis : {z_first ? 2 : 0, 1, z_first ? 0 : 2})
      positions.push_back(point[axis] / size[axis]);
    features.insert(features.end(), point, point + channels);
  }
  const std::int64_t count = std::ssize(positions) / 4;
  notes.push_back(std::to_string(count) + " of " + std::to_string(points.extent(0)) +
                  " points are finite, on cells in " + (z_first ? "zyx" : "xyz") + " order");
  using Matrix = spvox::Tensor<float, 2, spvox::Cpu>;
  return spvox::merge_duplicates(Matrix(points.device(), {count, channels}, features),
                                 spvox::quantize(Matrix(points.device(), {count, 4}, positions)),
                                 spvox::NoGrid<3>{}, spvox::Merge::mean);
}

inline spvox::SparseTensor<float, 3, spvox::Cpu> voxels_on_grid(const Arguments& arguments,
                                                                const Needs& needs,
                                                                const example::Points& points,
                                                                const std::array<double, 3>& origin,
                                                                std::vector<std::string>& notes) {
  if (!arguments.has_range) reject(needs_voxels);
  if (needs.grid.size() != 3)
    reject("a scan gives three axes, but the grid is " + listed(needs.grid));
  spvox::VoxelOptions options = arguments.voxels;
  options.axis_order = arguments.axis_order.value_or(needs.axis_order.value_or(options.axis_order));
  place_range(arguments, origin, options);
  const auto voxels = spvox::voxelize(points, options);
  const auto& shape = voxels.tensor.shape();
  if (!std::ranges::equal(shape, needs.grid, std::less_equal())) {
    reject("the range has " + listed(shape) + " voxels but the grid is " + listed(needs.grid) +
           "; check --axis-order, or give a --grid");
  }
  const spvox::DroppedPoints dropped = voxels.dropped();
  notes.push_back(std::to_string(points.extent(0) - dropped.out_of_range - dropped.not_finite) +
                  " of " + std::to_string(points.extent(0)) + " points are in range, on " +
                  listed(shape) + " cells in " +
                  (options.axis_order == spvox::AxisOrder::xyz ? "xyz" : "zyx") + " order");
  return voxels.tensor;
}

inline Input voxelize_scan(const Arguments& arguments, const Needs& needs, const spvox::Cpu& cpu) {
  if (!arguments.has_size && !needs.settings) reject(needs_voxels);
  std::vector<std::string> notes;
  const auto cloud = example::read_scan(arguments.input, arguments.reading, cpu, notes);
  notes.push_back("the fields are " + example::fields_of(arguments.input, arguments.reading));
  if (arguments.reading.origin != std::array<double, 3>{})
    notes.push_back("positions count from the origin " + example::listed_origin(cloud.origin));
  if (!arguments.has_size) {
    const spvox::VoxelSettings& settings = needs.settings.value();
    const auto x = spvox::mean_voxels(cloud.points, settings).tensor;
    notes.emplace_back("the voxel settings are those in the model's file");
    const auto features = example::fit_channels(x.features(), needs.channels, notes);
    Input input{x.indices(), features, 1, notes, cloud.origin};
    if (!settings.range && !needs.grid.empty())
      input.fitted_grid.assign(x.shape().begin(), x.shape().end());
    return input;
  }
  const auto voxels = needs.grid.empty()
                          ? signed_voxels(arguments, cloud.points, notes)
                          : voxels_on_grid(arguments, needs, cloud.points, cloud.origin, notes);
  const auto features = example::fit_channels(voxels.features(), needs.channels, notes);
  return {voxels.indices(), features, 1, notes, cloud.origin};
}

}  // namespace infer
