// Calls the functional layer as a framework would, with its own memory for every operand.
#include <iostream>
#include <optional>

#include "common/command_line.hpp"
#include "step.hpp"

namespace own_buffers {
namespace {

Results step_on(const std::optional<int>& gpu) {
  if (gpu) {
#ifdef EXAMPLE_HAS_CUDA
    return step_on_gpu(*gpu);
#else
    example::reject(example::no_cuda);
#endif
  }
  return step(spvox::Cpu{}, []<class T>(const std::vector<T>& values) {
    const auto owner = std::make_shared<std::vector<T>>(values);
    return std::shared_ptr<T>(owner, owner->data());
  });
}

void print(const char* name, const std::vector<float>& values) {
  std::cout << name << ':';
  for (const float value : values) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace
}  // namespace own_buffers

int main(int argc, char** argv) try {
  std::optional<int> gpu;
  example::CommandLine line(
      "Runs a convolution and both of its gradients on memory that spvox does not own.");
  line.add_device(gpu);
  if (!line.read(argc, argv)) return 0;
  const own_buffers::Results results = own_buffers::step_on(gpu);
  own_buffers::print("output", results.output);
  own_buffers::print("input gradient", results.input_gradient);
  own_buffers::print("weight gradient", results.weight_gradient);
} catch (const std::exception& error) {
  std::cerr << "own_buffers: " << error.what() << '\n';
  return 1;
}
