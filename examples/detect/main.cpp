// Finds the boxes in a LiDAR scan with VoxelNeXt, and draws them over its points.
#include <array>
#include <iomanip>
#include <iostream>
#include <spvox/io/safetensors.hpp>

#include "box_picture.hpp"
#include "common/checkpoint.hpp"
#include "common/command_line.hpp"
#include "common/output_files.hpp"
#include "common/street_scene.hpp"

namespace detect {
namespace {

constexpr std::array class_names{"car",        "truck",       "construction_vehicle", "bus",
                                 "trailer",    "barrier",     "motorcycle",           "bicycle",
                                 "pedestrian", "traffic_cone"};

struct Arguments {
  std::string scan;
  spvox::io::ReadPointsOptions reading;
  std::string weights;
  std::optional<spvox::WeightLayout> layout;
  spvox::DecodeOptions decoding;
  std::optional<int> gpu;
  bool half = false;
  std::string output;
  std::string picture = "boxes.png";
};

/// None if it has printed the help.
std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  constexpr std::string_view types[] = {"f32", "f16"};
  example::CommandLine line(
      "Finds the boxes in a LiDAR scan with OpenPCDet's VoxelNeXt for nuScenes.");
  line.add_weights(arguments.weights, arguments.layout);
  line.add_numbers("--min-score", arguments.decoding.min_score, "X", "default 0.1");
  line.add_device(arguments.gpu);
  line.add_choice<bool>("--dtype", arguments.half, types, "default f32");
  line.add_file("--output", arguments.output, "saves the boxes, scores and labels, as safetensors");
  line.add_file("--picture", arguments.picture, "draws the boxes over the points");
  line.add_scan(arguments.scan, arguments.reading);
  if (!line.read(argc, argv)) return std::nullopt;
  example::check_outputs(
      {{"the scan", arguments.scan}, {"--weights", arguments.weights}},
      {{"--output", arguments.output}, {"--picture", arguments.picture, ".png"}});
  return arguments;
}

spvox::io::Cloud read_scan(const Arguments& arguments, std::vector<std::string>& notes) {
  const spvox::Cpu cpu;
  if (arguments.scan.empty()) return {example::StreetScene{}.scan(cpu)};
  return example::read_scan(arguments.scan, arguments.reading, cpu, notes);
}

Job prepare(const Arguments& arguments, const example::Points& points,
            std::vector<std::string>& notes) {
  Job job{points, {}, arguments.layout, arguments.half, arguments.decoding};
  int channels = spvox::VoxelNeXtOptions{}.in_channels;
  if (arguments.weights.empty()) {
    notes.emplace_back("the weights are seeded, not trained, so the boxes mean nothing");
  } else {
    job.weights = spvox::io::read_safetensors(arguments.weights);
    channels = example::input_channels(*job.weights, "conv_input.0.weight", 16 * 27);
  }
  job.points = example::fit_channels(job.points, channels, notes);
  return job;
}

Result run_where_asked(const Job& job, std::optional<int> gpu) {
  if (!gpu) return run(job, job.points.device());
#ifdef EXAMPLE_HAS_CUDA
  return run_on_gpu(job, *gpu);
#else
  example::reject(example::no_cuda);
#endif
}

void print_boxes(const Result& result) {
  const auto row = [](const char* name, const auto&... cells) {
    std::cout << std::left << std::setw(20) << name << std::right;
    ((std::cout << ' ' << std::setw(7) << cells), ...) << '\n';
  };
  std::cout << std::fixed << std::setprecision(2) << '\n';
  row("class", "score", "x", "y", "z", "length", "width", "height", "yaw");
  for (std::int64_t i = 0; i < result.boxes.extent(0); ++i) {
    const float* box = &result.boxes(i, 0);
    row(class_names.at(result.labels(i) - 1), result.scores(i), box[0], box[1], box[2], box[3],
        box[4], box[5], box[6]);
  }
  std::cout << '\n' << result.boxes.extent(0) << " boxes in " << result.milliseconds << " ms\n";
}

}  // namespace
}  // namespace detect

int main(int argc, char** argv) try {
  const auto parsed = detect::parse_arguments(argc, argv);
  if (!parsed) return 0;
  const detect::Arguments& arguments = *parsed;
  std::vector<std::string> notes;
  const auto cloud = detect::read_scan(arguments, notes);
  const auto job = detect::prepare(arguments, cloud.points, notes);
  const auto result = detect::run_where_asked(job, arguments.gpu);

  const std::int64_t points = job.points.extent(0);
  std::cout << "scan: " << points << " points, "
            << points - result.dropped.out_of_range - result.dropped.not_finite
            << " in range\nfields: " << example::fields_of(arguments.scan, arguments.reading)
            << '\n';
  detect::print_boxes(result);
  for (const std::string& note : notes) std::cout << "note: " << note << '\n';
  if (!arguments.output.empty()) {
    spvox::StateDict saved{
        {{"boxes", result.boxes}, {"scores", result.scores}, {"labels", result.labels}}};
    example::add_origin(saved, cloud.origin);
    spvox::io::write_safetensors(arguments.output, saved);
  }
  example::write_png(arguments.picture, detect::draw_boxes(job.points, result));
  std::cout << "picture: " << arguments.picture << '\n';
} catch (const std::exception& error) {
  std::cerr << "detect: " << error.what() << '\n';
  return 1;
}
