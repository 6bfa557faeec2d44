// Reads the command line.
#pragma once

#include <optional>

#include "arguments.hpp"
#include "common/command_line.hpp"
#include "common/output_files.hpp"

namespace backbone {

/// None if it has printed the help.
inline std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  example::CommandLine line("Runs a LiDAR scan through a sparse backbone.");
  line.add_choice<Model>("--model", arguments.model, model_names, "default spmiddlefhd");
  line.add_device(arguments.gpu);
  line.add_choice<Type>("--dtype", arguments.type, type_names,
                        "default f32; between layers, int8 has f32 on the CPU and f16 on a GPU");
  line.add_numbers("--percentile", arguments.percentile, "P",
                   "for int8, calibrates on the scan to that share of its values; without it, the "
                   "ranges are those of --weights, or else the scan's maxima");
  line.add_weights(arguments.weights, arguments.layout);
  line.add_threads(arguments.threads);
  line.add_count("--repeat", arguments.repeat, 1,
                 "passes, of which the best is reported; default 1");
  line.add_file("--output", arguments.output,
                "saves the result's indices and features, as safetensors");
  line.add_file("--dump", arguments.dump, "saves those of every layer");
  line.add_file("--save", arguments.save, "saves the weights, with the ranges for int8");
  line.add_file("--picture", arguments.picture,
                "draws the scan and the result from above, as a PNG");
  line.add_scan(arguments.scan, arguments.reading);
  if (!line.read(argc, argv)) return std::nullopt;

  if (arguments.percentile && arguments.type != Type::int8)
    reject("--percentile needs --dtype int8");
  example::check_outputs({{"the scan", arguments.scan}, {"--weights", arguments.weights}},
                         {{"--output", arguments.output},
                          {"--save", arguments.save},
                          {"--dump", arguments.dump},
                          {"--picture", arguments.picture, ".png"}});
  return arguments;
}

}  // namespace backbone
