// Reads the command line.
#pragma once

#include <optional>

#include "arguments.hpp"
#include "common/command_line.hpp"

namespace train {

/// None if it has printed the help.
inline std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  example::CommandLine line(
      "Trains a small SpUNet to label points, with a teacher that is its moving average.");
  line.add_file("SCAN", arguments.scan,
                "a SemanticKITTI .bin file; without one, built-in street scenes");
  line.add_file("LABELS", arguments.labels,
                "its .label file; by default beside it, or in ../labels");
  line.add_count("--steps", arguments.steps, 0, "the last step to take; default 300");
  line.add_device(arguments.gpu);
  line.add_threads(arguments.threads);
  line.add_numbers("--int8", arguments.int8, "PERCENTILE",
                   "also tests the teacher in int8, calibrated on four batches; 100 takes maxima");
  line.add_file("--resume", arguments.resume, "goes on from a checkpoint");
  line.add_file("--checkpoint", arguments.checkpoint, "saved every 50 steps and at the end");
  line.add_file("--picture", arguments.picture, "the predicted classes from above");
  if (!line.read(argc, argv)) return std::nullopt;

  if (const double percentile = arguments.int8.value_or(100); percentile <= 0 || percentile > 100)
    example::reject("--int8 must be above 0 and at most 100, got " +
                    line["--int8"]->as<std::string>());
  return arguments;
}

}  // namespace train
