// Runs a LiDAR scan through a sparse backbone and reports on each layer.
#include <iomanip>
#include <iostream>
#include <spvox/io/safetensors.hpp>

#include "arguments.hpp"
#include "common/class_picture.hpp"
#include "common/library.hpp"
#include "heat_picture.hpp"
#include "parse.hpp"
#include "prepare.hpp"
#include "run.hpp"

namespace backbone {
namespace {

Result run_where_asked(const Job& job) {
  if (!job.arguments.gpu) return run(job, job.points.device());
#ifdef EXAMPLE_HAS_CUDA
  return run_on_gpu(job, *job.arguments.gpu);
#else
  reject(example::no_cuda);
#endif
}

void print(const Job& job, const Result& result) {
  const Arguments& arguments = job.arguments;
  const spvox::Cpu& cpu = job.points.device();
  const std::int64_t in_range =
      job.points.extent(0) - result.dropped.out_of_range - result.dropped.not_finite;
  std::cout << "scan: " << (arguments.scan.empty() ? "built-in street scene" : arguments.scan)
            << ", " << job.points.extent(0) << " points, " << in_range
            << " in range\nfields: " << job.fields
            << "\nmodel: " << model_names.at(static_cast<int>(arguments.model))
            << "\nweights: " << (job.weights ? arguments.weights : "seeded, not trained") << '\n';
  for (const std::string& note : job.notes) std::cout << "note: " << note << '\n';
  if (arguments.type == Type::int8) {
    std::cout << "int8: "
              << (result.calibration.empty()
                      ? "with the ranges of the weights\n"
                      : "calibrated on this scan alone, which flatters its errors\n");
  }
  std::cout << "device: ";
  if (arguments.gpu) {
    std::cout << "cuda:" << *arguments.gpu;
  } else {
    std::cout << "cpu (" << name(cpu.instruction_set()) << ", threads: " << cpu.threads() << ")";
  }
  std::cout << ", " << type_names.at(static_cast<int>(arguments.type))
            << "\nvoxels: " << result.input.rows()
            << " (points dropped: " << result.dropped.out_of_range << " out of range, "
            << result.dropped.not_finite << " not finite, " << result.dropped.over_max_points
            << " in full voxels)\n\n";

  const auto row = [](const std::string& layer, const auto&... cells) {
    std::cout << std::left << std::setw(20) << layer << std::right;
    ((std::cout << std::setw(10) << cells), ...) << '\n';
  };
  std::cout << std::fixed << std::setprecision(3);
  row("layer", "in", "out", "voxels", "pairs", "ms");
  for (std::size_t i = 0; i < result.layers.size(); ++i) {
    const LayerReport& layer = result.layers[i];
    row(layer.name, layer.in_channels, layer.out_channels, layer.voxels, layer.pairs,
        result.milliseconds[i]);
  }
  std::cout << "\nforward: " << total(result.milliseconds) << " ms\n";

  if (result.calibration.empty()) return;
  std::cout << '\n';
  row("layer", "range", "error, %");
  for (const auto& [key, range, error] : result.calibration) {
    if (range) row(key, *range, 100 * error);
  }
}

void save(const Job& job, const Result& result) {
  const Arguments& arguments = job.arguments;
  if (!arguments.output.empty()) {
    spvox::StateDict saved{
        {{"indices", result.output.indices()}, {"features", result.output.features()}}};
    example::add_origin(saved, job.origin);
    spvox::io::write_safetensors(arguments.output, saved);
    std::cout << "output: " << arguments.output << '\n';
  }
  if (!arguments.save.empty()) {
    spvox::io::write_safetensors(arguments.save, result.weights);
    std::cout << "saved: " << arguments.save << '\n';
  }
  if (!arguments.dump.empty()) {
    spvox::io::write_safetensors(arguments.dump, result.dump);
    std::cout << "dump: " << arguments.dump << '\n';
  }
  if (!arguments.picture.empty()) {
    example::write_png(arguments.picture, arguments.model == Model::spunet
                                              ? example::draw_classes(result.output)
                                              : draw_heat(result.input, result.output));
    std::cout << "picture: " << arguments.picture << '\n';
  }
}

}  // namespace
}  // namespace backbone

int main(int argc, char** argv) try {
  const auto parsed = backbone::parse_arguments(argc, argv);
  if (!parsed) return 0;
  const backbone::Arguments& arguments = *parsed;
  const auto job = backbone::prepare(arguments);
  const auto result = backbone::run_where_asked(job);
  backbone::print(job, result);
  backbone::save(job, result);
} catch (const std::exception& error) {
  std::cerr << "backbone: " << error.what() << '\n';
  return 1;
}
