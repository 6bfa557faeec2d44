// From a scan to boxes, with a file of spvox.pytorch.export_pipeline in ONNX Runtime.
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iostream>
#include <spvox/io/points.hpp>
#include <spvox/spvox.hpp>
#include <stdexcept>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("give DETECTOR.onnx and a scan");
  const auto points = spvox::io::read_points(argv[2]);

  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "dense_head");
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(std::filesystem::path(SPVOX_OPERATORS).c_str());
  Ort::Session detector(environment, std::filesystem::path(argv[1]).c_str(), options);

  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  const auto input =
      Ort::Value::CreateTensor(host, points.data(), points.size(), points.shape().data(), 2);
  const char* const names[] = {"points", "boxes", "scores", "labels"};
  const auto found = detector.Run(Ort::RunOptions(), names, &input, 1, names + 1, 3);

  const auto shape = found[0].GetTensorTypeAndShapeInfo().GetShape();
  for (std::int64_t box = 0; box < shape.at(0); ++box) {
    std::cout << found[2].GetTensorData<std::int64_t>()[box] << ' '
              << found[1].GetTensorData<float>()[box];
    for (std::int64_t i = 0; i < shape.at(1); ++i)
      std::cout << ' ' << found[0].GetTensorData<float>()[box * shape[1] + i];
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "dense_head: " << error.what() << '\n';
  return 1;
}
