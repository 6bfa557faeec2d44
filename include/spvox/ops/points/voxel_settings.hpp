// How a model turns points into voxels, as its file records it.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <locale>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/sparse/extents.hpp"

namespace spvox {

/// Those of `spvox.pytorch.Voxelize`. Sizes and corners are in x, y, z order.
struct VoxelSettings {
  std::array<double, 3> voxel_size{};
  /// The lower and the upper corner. Without one, a cell is `floor(position / voxel_size)`, moved
  /// by a multiple of `align` into a grid that has twice that many empty cells on each side.
  std::optional<std::array<double, 6>> range{};
  /// The first points of a voxel count towards its mean, and the first voxels are kept.
  int max_points = std::numeric_limits<int>::max();
  int max_voxels = std::numeric_limits<int>::max();
  AxisOrder axis_order = AxisOrder::zyx;
  bool divide_in_double = false;
  int align = 64;
};

namespace detail {

/// From the text of each member, which `find(name)` gives, and which is empty for a default.
inline VoxelSettings read_voxel_settings(
    std::string_view operation, const std::function<std::string(const std::string&)>& find) {
  const auto read = [&](const std::string& name, auto&... values) {
    std::istringstream words(find(name));
    if (words.view().empty()) return false;
    words.imbue(std::locale::classic());
    if (!(words >> ... >> values) || !words.eof())
      fail(operation, name, " must be ", sizeof...(values), " numbers, got ", excerpt(words.str()));
    return true;
  };
  VoxelSettings settings;
  auto& [x, y, z] = settings.voxel_size;
  read("voxel_size", x, y, z);
  if (std::array<double, 6> r{}; read("range", r[0], r[1], r[2], r[3], r[4], r[5]))
    settings.range = r;
  read("max_points", settings.max_points);
  read("max_voxels", settings.max_voxels);
  read("divide_in_double", settings.divide_in_double);
  read("align", settings.align);
  const std::string order = find("axis_order");
  if (order != "zyx" && order != "xyz")
    fail(operation, "axis_order must be zyx or xyz, got ", excerpt(order));
  settings.axis_order = order == "xyz" ? AxisOrder::xyz : AxisOrder::zyx;
  return settings;
}

}  // namespace detail
}  // namespace spvox
