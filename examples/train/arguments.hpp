// What the command line asks for.
#pragma once

#include <optional>
#include <string>

#include "common/scans.hpp"

namespace train {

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

}  // namespace train
