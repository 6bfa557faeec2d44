// A detector in two files: spvox runs its sparse backbone, and ONNX Runtime its dense head.
//
// usage: dense_head BACKBONE.onnx HEAD.onnx VOXELS.safetensors
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iostream>
#include <numeric>
#include <spvox/io/safetensors.hpp>
#include <spvox/network.hpp>
#include <stdexcept>

namespace {

spvox::Tensor<float, 4, spvox::Cpu> run_backbone(const char* model, const char* voxels) {
  const spvox::Cpu cpu;
  const spvox::Network<float, spvox::Cpu> backbone(cpu, model);
  const auto input = spvox::io::read_safetensors(voxels).tensors;
  if (!input.contains("features") || !input.contains("indices") || backbone.shape().size() != 3)
    throw std::invalid_argument("give a 3-D backbone, and voxels as indices and features");
  const auto& grid = backbone.shape();
  const spvox::SparseTensor<float, 3, spvox::Cpu> x(input.at("features").to<float, 2>(cpu),
                                                    input.at("indices").to<int, 2>(cpu),
                                                    {grid[0], grid[1], grid[2]});
  return backbone(x).begin()->second.dense<4>();
}

void run_head(const std::filesystem::path& model, const spvox::Tensor<float, 4, spvox::Cpu>& map) {
  const Ort::Env environment(ORT_LOGGING_LEVEL_WARNING, "dense_head");
  Ort::Session head(environment, model.c_str(), Ort::SessionOptions());
  const Ort::AllocatorWithDefaultOptions names;

  // The head reads the map where spvox wrote it.
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  const auto input =
      Ort::Value::CreateTensor(memory, map.data(), map.size(), map.shape().data(), 4);
  Ort::IoBinding binding(head);
  binding.BindInput(head.GetInputNameAllocated(0, names).get(), input);
  for (std::size_t i = 0; i < head.GetOutputCount(); ++i)
    binding.BindOutput(head.GetOutputNameAllocated(i, names).get(), memory);
  head.Run(Ort::RunOptions(), binding);

  const auto outputs = binding.GetOutputValues();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto count = outputs[i].GetTensorTypeAndShapeInfo().GetElementCount();
    const auto* values = outputs[i].GetTensorData<float>();
    std::cout << binding.GetOutputNames()[i] << ": " << count << " values, with the mean "
              << std::accumulate(values, values + count, 0.0) / static_cast<double>(count) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("give BACKBONE.onnx HEAD.onnx VOXELS.safetensors");
  run_head(argv[2], run_backbone(argv[1], argv[3]));
} catch (const std::exception& error) {
  std::cerr << "dense_head: " << error.what() << '\n';
  return 1;
}
