// What the command line asks for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/scans.hpp"

namespace infer {

using example::reject;

enum class Type : std::uint8_t { f32, f16, int8 };
inline constexpr std::array<std::string_view, 3> type_names{"f32", "f16", "int8"};

inline const char* const needs_voxels =
    "a scan needs --voxel-size and --range, as the model was trained with; a model on signed cells "
    "needs only the first";

struct Arguments {
  std::string model;
  std::string input;
  std::string output;
  std::vector<int> grid;
  std::optional<int> batch_size;
  std::optional<int> gpu;
  Type type = Type::f32;
  std::optional<int> threads;
  int repeat = 1;

  bool is_scan = false;
  spvox::io::ReadPointsOptions reading;
  spvox::VoxelOptions voxels;
  std::array<double, 6> range{};
  bool has_size = false;
  bool has_range = false;
  std::optional<spvox::AxisOrder> axis_order;
};

}  // namespace infer
