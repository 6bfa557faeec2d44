// The command line.
#pragma once

#include <optional>
#include <string>

#include "common/scan_options.hpp"

namespace train {

inline constexpr const char* usage =
    R"(Trains a small SpUNet to label points, with a teacher that is its moving average.

usage: train [SCAN [LABELS]] [OPTION...]

  SCAN                 a SemanticKITTI .bin file; without one, built-in street scenes
  LABELS               its .label file; by default beside it, or in ../labels
  --steps N            the last step to take; default 300
  --device cpu|cuda:N  default cpu
  --threads N          CPU threads; default all
  --int8 PERCENTILE    also tests the teacher in int8, calibrated on four batches; 100 takes maxima
  --resume FILE        goes on from a checkpoint
  --checkpoint FILE    saved every 50 steps and at the end; default train.safetensors
  --picture FILE       the predicted classes from above; default train.png
)";

struct Arguments {
  std::string scan;
  std::string labels;
  int steps = 300;
  std::optional<int> gpu;
  std::optional<int> threads;
  std::optional<double> int8;
  std::string resume;
  std::string checkpoint = "train.safetensors";
  std::string picture = "train.png";
};

inline Arguments parse_arguments(const example::CommandLine& line) {
  Arguments arguments;
  if (line.words.size() > 2)
    example::reject("give one scan and its labels, not also " + line.words[2]);
  if (!line.words.empty()) arguments.scan = line.words[0];
  if (line.words.size() == 2) arguments.labels = line.words[1];
  for (const auto& [name, value] : line.options) {
    if (name == "--steps") {
      arguments.steps = example::parse_number(name, value, 0);
    } else if (name == "--device") {
      arguments.gpu = example::parse_device(value);
    } else if (name == "--int8") {
      arguments.int8 = example::parse_reals<double, 1>(name, value, "a percentile, such as 100")[0];
      if (*arguments.int8 <= 0 || *arguments.int8 > 100)
        example::reject("--int8 must be above 0 and at most 100, got " + value);
    } else if (name == "--threads") {
      arguments.threads = example::parse_number(name, value, 1);
    } else if (name == "--resume") {
      arguments.resume = value;
    } else if (name == "--checkpoint") {
      arguments.checkpoint = value;
    } else if (name == "--picture") {
      arguments.picture = value;
    } else {
      example::reject("there is no option " + name + "; see --help");
    }
  }
  return arguments;
}

}  // namespace train
