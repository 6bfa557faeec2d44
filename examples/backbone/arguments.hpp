// The command line.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/command_line.hpp"
#include "common/library.hpp"
#include "common/output_files.hpp"

namespace backbone {

using example::reject;

inline constexpr const char* usage =
    R"(Runs a LiDAR scan through a sparse backbone.

usage: backbone [SCAN] [OPTION...]

  SCAN                       a .pcd, .ply, .las or .npy, a KITTI .bin or a nuScenes .pcd.bin;
                             without one, a street scene
  --fields NAME,...          its fields to read; default x,y,z and, if it has one, intensity
  --raw-fields NAME,...      the floats of each point in a file with no header, or in an array
  --origin X,Y,Z             subtracted from its positions, in double
  --model NAME               spmiddlefhd (the default), voxelres8x or spunet
  --weights FILE             a safetensors checkpoint; without one, seeded weights
  --layout spconv1|spconv2   how FILE stores its convolution weights, unless it says so itself
  --device cpu|cuda:N        default cpu
  --dtype f32|tf32|f16|bf16  default f32
  --threads N                CPU threads; default all
  --repeat N                 forward passes, of which the best is reported; default 1
  --output FILE.safetensors  saves the indices and features of the result
  --dump FILE.safetensors    saves those of every layer
  --picture FILE.png         draws the scan and the result from above
)";

enum class Model : std::uint8_t { spmiddlefhd, voxelres8x, spunet };
enum class Type : std::uint8_t { f32, tf32, f16, bf16 };

inline constexpr std::array<std::string_view, 3> model_names{"spmiddlefhd", "voxelres8x", "spunet"};
inline constexpr std::array<std::string_view, 4> type_names{"f32", "tf32", "f16", "bf16"};

struct Arguments {
  std::string scan;
  spvox::io::ReadPointsOptions reading;
  Model model = Model::spmiddlefhd;
  std::string weights;
  std::optional<spvox::WeightLayout> layout;
  std::optional<int> gpu;
  Type type = Type::f32;
  std::optional<int> threads;
  int repeat = 1;
  std::string output;
  std::string dump;
  std::string picture;
};

inline void parse_option(Arguments& arguments, const std::string& name, const std::string& value) {
  const auto expect = [&](bool valid, const std::string& choices) {
    if (!valid) reject(name + " must be " + choices + ", got '" + value + "'");
  };
  const auto one_of = [&](const auto& names, const std::string& choices) {
    const auto found = std::ranges::find(names, value);
    expect(found != names.end(), choices);
    return found - names.begin();
  };
  if (name == "--model") {
    arguments.model = static_cast<Model>(one_of(model_names, "spmiddlefhd, voxelres8x or spunet"));
  } else if (name == "--weights") {
    arguments.weights = value;
  } else if (name == "--layout") {
    expect(value == "spconv1" || value == "spconv2", "spconv1 or spconv2");
    arguments.layout =
        value == "spconv1" ? spvox::WeightLayout::spconv1 : spvox::WeightLayout::spconv2;
  } else if (name == "--device") {
    arguments.gpu = example::parse_device(value);
  } else if (name == "--dtype") {
    arguments.type = static_cast<Type>(one_of(type_names, "f32, tf32, f16 or bf16"));
  } else if (name == "--threads") {
    arguments.threads = example::parse_number(name, value, 1);
  } else if (name == "--repeat") {
    arguments.repeat = example::parse_number(name, value, 1);
  } else if (name == "--output") {
    arguments.output = value;
  } else if (name == "--dump") {
    arguments.dump = value;
  } else if (name == "--fields") {
    arguments.reading.fields = example::parse_list(value);
    expect(arguments.reading.fields.size() >= 3, "three names or more, such as x,y,z,intensity");
  } else if (name == "--raw-fields") {
    arguments.reading.raw_fields = example::parse_list(value);
  } else if (name == "--origin") {
    const auto origin = example::parse_list(value);
    expect(origin.size() == 3, "X,Y,Z");
    for (int axis = 0; axis < 3; ++axis)
      arguments.reading.origin[axis] = example::parse_real(name, origin[axis]);
  } else if (name == "--picture") {
    arguments.picture = value;
  } else {
    reject("there is no option " + name + "; see --help");
  }
}

inline Arguments parse_arguments(const example::CommandLine& line) {
  Arguments arguments;
  if (line.words.size() > 1)
    reject("give one scan, got " + line.words[0] + " and " + line.words[1]);
  if (!line.words.empty()) arguments.scan = line.words[0];
  for (const auto& [name, value] : line.options) parse_option(arguments, name, value);
  for (const auto& [name, value] : line.options) {
    const bool of_scan = name == "--fields" || name == "--raw-fields" || name == "--origin";
    if (of_scan && arguments.scan.empty()) reject(name + " needs a SCAN");
  }
  if (arguments.weights.empty() && arguments.layout) reject("--layout needs --weights FILE");
  example::check_outputs({{"the scan", arguments.scan}, {"--weights", arguments.weights}},
                         {{"--output", arguments.output},
                          {"--dump", arguments.dump},
                          {"--picture", arguments.picture}});
  return arguments;
}

}  // namespace backbone
