// The command line.
#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <spvox/nn/state.hpp>
#include <stdexcept>
#include <string>

namespace backbone {

inline constexpr const char* usage =
    R"(Runs a LiDAR scan through a sparse backbone.

usage: backbone [SCAN] [OPTION...]

  SCAN                       a KITTI .bin file; without one, a built-in street scene
  --model spmiddlefhd        the backbone
  --weights FILE             a safetensors checkpoint; without one, seeded weights
  --layout spconv1|spconv2   how FILE stores its convolution weights
  --device cpu|cuda:N        default cpu
  --dtype f32|f16            default f32
  --threads N                CPU threads; default all
  --repeat N                 forward passes, of which the best is reported; default 1
  --output FILE.safetensors  saves the indices and features of the result
  --picture FILE.png         draws the scan and the result from above
)";

struct Arguments {
  bool help = false;
  std::string scan;
  std::string weights;
  std::optional<spvox::WeightLayout> layout;
  std::optional<int> gpu;
  bool half = false;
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
  if (name == "--model") {
    expect(value == "spmiddlefhd", "spmiddlefhd");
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
    expect(value == "f32" || value == "f16", "f32 or f16");
    arguments.half = value == "f16";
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
