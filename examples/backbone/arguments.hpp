// What the command line asks for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/checkpoint.hpp"
#include "common/scans.hpp"

namespace backbone {

using example::reject;

enum class Model : std::uint8_t { spmiddlefhd, voxel8x, voxelres8x, spunet };
enum class Type : std::uint8_t { f32, tf32, f16, bf16, int8 };

inline constexpr std::array<std::string_view, 4> model_names{"spmiddlefhd", "voxel8x", "voxelres8x",
                                                             "spunet"};
inline constexpr std::array<std::string_view, 5> type_names{"f32", "tf32", "f16", "bf16", "int8"};

struct Arguments {
  std::string scan;
  spvox::io::ReadPointsOptions reading;
  Model model = Model::spmiddlefhd;
  std::string weights;
  std::optional<spvox::WeightLayout> layout;
  std::optional<int> gpu;
  Type type = Type::f32;
  std::optional<double> percentile;
  std::optional<int> threads;
  int repeat = 1;
  std::string output;
  std::string save;
  std::string dump;
  std::string picture;
};

}  // namespace backbone
