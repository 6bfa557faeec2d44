// The command line.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/output_files.hpp"
#include "common/scan_options.hpp"

namespace infer {

using example::reject;

inline constexpr const char* usage =
    R"(Runs a sparse network from an ONNX file, and times its nodes.

usage: infer MODEL.onnx --input IN [OPTION...]

  --input IN                 a safetensors file of `indices` (int32 or int64, the batch index first)
                             and `features`, in the model's axis order; or a scan, as below
  --batch-size N             default one more than the largest batch index
  --output FILE.safetensors  saves, in fp32, NAME for each dense output, and NAME.indices and
                             NAME.features for each sparse one
  --grid A,B,C               in the order of the indices; default the model's
  --device cpu|cuda:N        default cpu
  --dtype f32|f16|int8       default f32; int8 needs a file with ranges, and keeps its other
                             nodes in f32 on the CPU and in f16 on a GPU
  --threads N                CPU threads; default all
  --repeat N                 passes, of which the best is reported; default 1

For a scan, which is a .pcd, .ply, .las, .npy or .bin:

  --voxel-size X,Y,Z
  --range X,Y,Z,X,Y,Z        its lower and its upper corner; one in map coordinates is the origin too
  --max-points N             that count towards a voxel's mean; default all
  --axis-order zyx|xyz       of the indices; default the model's if it names one, and else zyx
)";

enum class Type : std::uint8_t { f32, f16, int8 };
inline constexpr std::array<std::string_view, 3> type_names{"f32", "f16", "int8"};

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
  std::optional<spvox::AxisOrder> axis_order;
};

inline bool parse_voxel_option(Arguments& arguments, const std::string& name,
                               const std::string& value) {
  spvox::VoxelOptions& voxels = arguments.voxels;
  if (name == "--voxel-size") {
    voxels.voxel_size = example::parse_reals<float, 3>(name, value, "X,Y,Z");
  } else if (name == "--range") {
    arguments.range = example::parse_reals<double, 6>(name, value, "two corners, X,Y,Z,X,Y,Z");
  } else if (name == "--max-points") {
    voxels.max_points = example::parse_number(name, value, 1);
  } else if (name == "--axis-order") {
    arguments.axis_order =
        static_cast<spvox::AxisOrder>(example::parse_choice(name, value, {"zyx", "xyz"}));
  } else {
    return example::parse_scan_option(arguments.reading, name, value);
  }
  return true;
}

inline void parse_option(Arguments& arguments, const std::string& name, const std::string& value) {
  if (name == "--input") {
    arguments.input = value;
  } else if (name == "--output") {
    arguments.output = value;
  } else if (name == "--grid") {
    arguments.grid.clear();
    for (const std::string& extent : example::parse_list(value))
      arguments.grid.push_back(example::parse_number(name, extent, 1));
  } else if (name == "--batch-size") {
    arguments.batch_size = example::parse_number(name, value, 1);
  } else if (name == "--device") {
    arguments.gpu = example::parse_device(value);
  } else if (name == "--dtype") {
    arguments.type = static_cast<Type>(
        example::parse_choice(name, value, {type_names.begin(), type_names.end()}));
  } else if (name == "--threads") {
    arguments.threads = example::parse_number(name, value, 1);
  } else if (name == "--repeat") {
    arguments.repeat = example::parse_number(name, value, 1);
  } else if (parse_voxel_option(arguments, name, value)) {
    arguments.is_scan = true;
  } else {
    reject("there is no option " + name + "; see --help");
  }
}

/// A range counts from `--origin`. One that lies so far out that floats would move the edges of its
/// voxels moves that origin to its lower corner.
inline void settle_range(Arguments& arguments) {
  const auto& range = arguments.range;
  spvox::VoxelOptions& voxels = arguments.voxels;
  bool remote = false;
  for (int axis = 0; axis < 3; ++axis) {
    const double corner = std::abs(range[axis]);
    remote |= corner > range[3 + axis] - range[axis] && corner > 0x1p15 * voxels.voxel_size[axis];
  }
  for (int axis = 0; axis < 3; ++axis) {
    const double shift = remote ? range[axis] : 0;
    arguments.reading.origin[axis] += shift;
    voxels.range_min[axis] = static_cast<float>(range[axis] - shift);
    voxels.range_max[axis] = static_cast<float>(range[3 + axis] - shift);
  }
}

inline Arguments parse_arguments(const example::CommandLine& line) {
  Arguments arguments;
  if (line.words.size() != 1) reject("give one MODEL.onnx; see --help");
  arguments.model = line.words[0];
  for (const auto& [name, value] : line.options) parse_option(arguments, name, value);
  if (arguments.input.empty()) reject("give it an --input; see --help");

  constexpr std::array scans{".pcd", ".ply", ".las", ".npy", ".bin"};
  arguments.is_scan |=
      std::ranges::count(scans, std::filesystem::path(arguments.input).extension()) > 0;
  if (arguments.is_scan && arguments.input.ends_with(".safetensors"))
    reject(arguments.input + " holds voxels already; leave out the options for a scan");
  const auto given = [&](const char* option) {
    return std::ranges::any_of(line.options,
                               [&](const auto& pair) { return pair.first == option; });
  };
  if (arguments.is_scan && !(given("--voxel-size") && given("--range")))
    reject("a scan needs --voxel-size and --range, as the model was trained with; see --help");
  settle_range(arguments);
  example::check_outputs({{"the model", arguments.model}, {"--input", arguments.input}},
                         {{"--output", arguments.output}});
  return arguments;
}

}  // namespace infer
