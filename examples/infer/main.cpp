// Runs a sparse network from an ONNX file, and times its nodes.
#include <algorithm>
#include <cstddef>
#include <iomanip>
#include <iostream>

#include "parse.hpp"
#include "run.hpp"

namespace infer {
namespace {

Result run_where_asked(const Job& job) {
  if (!job.arguments.gpu) return run(job, job.cpu);
#ifdef EXAMPLE_HAS_CUDA
  return run_on_gpu(job, *job.arguments.gpu);
#else
  reject(example::no_cuda);
#endif
}

void print(const Arguments& arguments, const Result& result) {
  std::cout << "input: " << result.input.features.extent(0) << " voxels in a batch of "
            << result.input.batch_size
            << (result.grid.empty() ? ", on signed cells" : ", on the grid " + listed(result.grid))
            << '\n';
  for (const std::string& note : result.input.notes) std::cout << "note: " << note << '\n';
  std::cout << "device: " << (arguments.gpu ? "cuda:" + std::to_string(*arguments.gpu) : "cpu")
            << ", " << type_names.at(static_cast<int>(arguments.type)) << "\n\n";

  std::size_t width = 4;
  for (const auto& [nodes, shape] : result.steps) width = std::max(width, nodes.size());
  const auto row = [&](const std::string& nodes, const std::string& shape, const auto& time) {
    std::cout << std::left << std::setw(static_cast<int>(width)) << nodes << std::right << ' '
              << std::setw(18) << shape << std::setw(10) << time << '\n';
  };
  std::cout << std::fixed << std::setprecision(3);
  row("node", "shape", "ms");
  for (std::size_t i = 0; i < result.steps.size(); ++i)
    row(result.steps[i].first, listed(result.steps[i].second), result.milliseconds[i]);
  std::cout << "\nforward: " << total(result.milliseconds) << " ms\n";
  for (const auto& [key, tensor] : result.outputs.tensors)
    std::cout << "output " << key << ": " << listed(tensor.shape()) << '\n';
}

}  // namespace
}  // namespace infer

int main(int argc, char** argv) try {
  const auto parsed = infer::parse_arguments(argc, argv);
  if (!parsed) return 0;
  const infer::Arguments& arguments = *parsed;
  auto result = infer::run_where_asked(
      {arguments, arguments.threads ? spvox::Cpu{*arguments.threads} : spvox::Cpu{}});
  infer::print(arguments, result);
  example::add_origin(result.outputs, result.input.origin);
  if (!arguments.output.empty()) spvox::io::write_safetensors(arguments.output, result.outputs);
} catch (const std::exception& error) {
  std::cerr << "infer: " << error.what() << '\n';
  return 1;
}
