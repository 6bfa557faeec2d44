// Reads the command line.
#pragma once

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <vector>

#include "arguments.hpp"
#include "common/command_line.hpp"
#include "common/output_files.hpp"

namespace infer {

/// Gives the options that it adds.
inline std::vector<CLI::Option*> add_scan_options(example::CommandLine& line,
                                                  Arguments& arguments) {
  constexpr std::string_view orders[] = {"zyx", "xyz"};
  line.option_defaults()->group("For a scan, which is a .pcd, .ply, .las, .npy or .bin");
  std::vector<CLI::Option*> options{
      line.add_numbers("--voxel-size", arguments.voxels.voxel_size, "X,Y,Z",
                       "as the model was trained with; default all voxel settings in its file"),
      line.add_numbers("--range", arguments.range, "X,Y,Z,X,Y,Z",
                       "its lower and its upper corner, from --origin or in the file's "
                       "coordinates; a model on signed cells takes none"),
      line.add_count("--max-points", arguments.voxels.max_points, 1,
                     "that count towards a voxel's mean; default all"),
      line.add_choice<spvox::AxisOrder>("--axis-order", arguments.axis_order, orders,
                                        "of the indices; default the model's if it names one, xyz "
                                        "for signed cells, and else zyx")};
  std::ranges::copy(line.add_reading(arguments.reading), std::back_inserter(options));
  return options;
}

/// None if it has printed the help.
inline std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  example::CommandLine line("Runs a sparse network from an ONNX file, and times its nodes.");
  line.add_file("MODEL", arguments.model, "an ONNX file")->required();
  line.add_file("--input", arguments.input,
                "a safetensors file of `indices` (int32 or int64, the batch index first) and "
                "`features`, in the model's axis order; or a scan")
      ->required();
  line.add_count("--batch-size", arguments.batch_size, 1,
                 "default one more than the largest batch index");
  line.add_file("--output", arguments.output,
                "saves, as safetensors in fp32, NAME for each dense output, and NAME.indices and "
                "NAME.features for each sparse one");
  line.add_count("--grid", arguments.grid, 1,
                 "between commas, in the order of the indices; default the model's")
      ->delimiter(',')
      ->allow_extra_args(false);
  line.add_device(arguments.gpu);
  line.add_choice<Type>("--dtype", arguments.type, type_names,
                        "default f32; int8 needs a file with ranges, and keeps its other nodes in "
                        "f32 on the CPU and in f16 on a GPU");
  line.add_threads(arguments.threads);
  line.add_count("--repeat", arguments.repeat, 1,
                 "passes, of which the best is reported; default 1");
  const std::vector<CLI::Option*> for_scans = add_scan_options(line, arguments);
  if (!line.read(argc, argv)) return std::nullopt;

  constexpr std::array scans{".pcd", ".ply", ".las", ".npy", ".bin"};
  arguments.is_scan =
      !std::ranges::all_of(for_scans, &CLI::Option::empty) ||
      std::ranges::count(scans, std::filesystem::path(arguments.input).extension()) > 0;
  if (arguments.is_scan && arguments.input.ends_with(".safetensors"))
    reject(arguments.input + " holds voxels already; leave out the options for a scan");
  arguments.has_size = line.count("--voxel-size") > 0;
  arguments.has_range = line.count("--range") > 0;
  if (!arguments.has_size &&
      (arguments.has_range || arguments.voxels.max_points || arguments.axis_order))
    reject(needs_voxels);
  example::check_outputs({{"the model", arguments.model}, {"--input", arguments.input}},
                         {{"--output", arguments.output}});
  return arguments;
}

}  // namespace infer
