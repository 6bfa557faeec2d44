// The command line.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/checkpoint.hpp"
#include "common/output_files.hpp"
#include "common/scan_options.hpp"

namespace backbone {

using example::reject;

inline constexpr const char* usage =
    R"(Runs a LiDAR scan through a sparse backbone.

usage: backbone [SCAN] [OPTION...]

  SCAN                       a .pcd, .ply, .las or .npy, a KITTI .bin or a nuScenes .pcd.bin;
                             without one, a street scene
  --model NAME               spmiddlefhd (the default), voxel8x, voxelres8x or spunet
  --device cpu|cuda:N        default cpu
  --dtype TYPE               f32 (the default), tf32, f16, bf16 or int8. Between layers, int8 has
                             f32 on the CPU and f16 on a GPU
  --percentile P             for int8, calibrates on the scan to that share of its values. Without
                             it, the ranges are those of --weights, or else the scan's maxima
  --save FILE.safetensors    saves the weights, with the ranges for int8
  --threads N                CPU threads; default all
  --repeat N                 forward passes, of which the best is reported; default 1
  --output FILE.safetensors  saves the indices and features of the result
  --dump FILE.safetensors    saves those of every layer
  --picture FILE.png         draws the scan and the result from above
)";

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

inline void parse_option(Arguments& arguments, const std::string& name, const std::string& value) {
  const auto one_of = [&](const auto& names) {
    return example::parse_choice(name, value, {names.begin(), names.end()});
  };
  if (name == "--model") {
    arguments.model = static_cast<Model>(one_of(model_names));
  } else if (name == "--weights") {
    arguments.weights = value;
  } else if (name == "--layout") {
    arguments.layout = example::parse_layout(value);
  } else if (name == "--device") {
    arguments.gpu = example::parse_device(value);
  } else if (name == "--dtype") {
    arguments.type = static_cast<Type>(one_of(type_names));
  } else if (name == "--percentile") {
    arguments.percentile =
        example::parse_reals<double, 1>(name, value, "a number, such as 99.99")[0];
  } else if (name == "--save") {
    arguments.save = value;
  } else if (name == "--threads") {
    arguments.threads = example::parse_number(name, value, 1);
  } else if (name == "--repeat") {
    arguments.repeat = example::parse_number(name, value, 1);
  } else if (name == "--output") {
    arguments.output = value;
  } else if (name == "--dump") {
    arguments.dump = value;
  } else if (name == "--picture") {
    arguments.picture = value;
  } else if (!example::parse_scan_option(arguments.reading, name, value)) {
    reject("there is no option " + name + "; see --help");
  }
}

inline Arguments parse_arguments(const example::CommandLine& line) {
  Arguments arguments;
  if (line.words.size() > 1)
    reject("give one scan, got " + line.words[0] + " and " + line.words[1]);
  if (!line.words.empty()) arguments.scan = line.words[0];
  for (const auto& [name, value] : line.options) parse_option(arguments, name, value);
  if (arguments.scan.empty()) example::reject_scan_options(line);
  if (arguments.weights.empty() && arguments.layout) reject("--layout needs --weights FILE");
  if (arguments.percentile && arguments.type != Type::int8)
    reject("--percentile needs --dtype int8");
  example::check_outputs({{"the scan", arguments.scan}, {"--weights", arguments.weights}},
                         {{"--output", arguments.output},
                          {"--save", arguments.save},
                          {"--dump", arguments.dump},
                          {"--picture", arguments.picture}});
  return arguments;
}

}  // namespace backbone
