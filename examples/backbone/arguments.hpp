// The command line.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <spvox/nn/state.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace backbone {

inline constexpr const char* usage =
    R"(Runs a LiDAR scan through a sparse backbone.

usage: backbone [SCAN] [OPTION...]

  SCAN                       a KITTI .bin or nuScenes .pcd.bin; without one, a street scene
  --model NAME               spmiddlefhd (the default), voxelres8x or spunet
  --weights FILE             a safetensors checkpoint; without one, seeded weights
  --layout spconv1|spconv2   how FILE stores its convolution weights
  --device cpu|cuda:N        default cpu
  --dtype f32|tf32|f16|bf16  default f32
  --threads N                CPU threads; default all
  --repeat N                 forward passes, of which the best is reported; default 1
  --output FILE.safetensors  saves the indices and features of the result
  --picture FILE.png         draws the scan and the result from above
)";

enum class Model : std::uint8_t { spmiddlefhd, voxelres8x, spunet };
enum class Type : std::uint8_t { f32, tf32, f16, bf16 };

inline constexpr std::array<std::string_view, 3> model_names{"spmiddlefhd", "voxelres8x", "spunet"};
inline constexpr std::array<std::string_view, 4> type_names{"f32", "tf32", "f16", "bf16"};

struct Arguments {
  bool help = false;
  std::string scan;
  Model model = Model::spmiddlefhd;
  std::string weights;
  std::optional<spvox::WeightLayout> layout;
  std::optional<int> gpu;
  Type type = Type::f32;
  std::optional<int> threads;
  int repeat = 1;
  std::string output;
  std::string picture;
};

[[noreturn]] inline void reject(const std::string& reason) {
  throw std::invalid_argument("backbone: " + reason);
}

inline int parse_number(const std::string& what, const std::string& text, int minimum) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || value < minimum) {
    reject(what + " must be a whole number of at least " + std::to_string(minimum) + ", got '" +
           text + "'");
  }
  return value;
}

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
    expect(value == "cpu" || value.starts_with("cuda:"), "cpu or cuda:N");
    arguments.gpu.reset();
    if (value != "cpu") arguments.gpu = parse_number("the N of cuda:N", value.substr(5), 0);
  } else if (name == "--dtype") {
    arguments.type = static_cast<Type>(one_of(type_names, "f32, tf32, f16 or bf16"));
  } else if (name == "--threads") {
    arguments.threads = parse_number(name, value, 1);
  } else if (name == "--repeat") {
    arguments.repeat = parse_number(name, value, 1);
  } else if (name == "--output") {
    arguments.output = value;
  } else if (name == "--picture") {
    arguments.picture = value;
  } else {
    reject("there is no option " + name + "; see --help");
  }
}

inline Arguments parse_arguments(std::span<char*> words) {
  Arguments arguments;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string word = words[i];
    if (word == "--help" || word == "-h") {
      arguments.help = true;
      return arguments;
    }
    if (!word.starts_with('-')) {
      if (!arguments.scan.empty()) reject("give one scan, got " + arguments.scan + " and " + word);
      arguments.scan = word;
    } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      parse_option(arguments, word.substr(0, equals), word.substr(equals + 1));
    } else if (i + 1 < words.size()) {
      parse_option(arguments, word, words[++i]);
    } else {
      reject(word + " is no option, or lacks its value; see --help");
    }
  }
  if (!arguments.weights.empty() && !arguments.layout) {
    reject("--weights needs --layout spconv1 or --layout spconv2");
  }
  if (arguments.weights.empty() && arguments.layout) reject("--layout needs --weights FILE");
  return arguments;
}

}  // namespace backbone
