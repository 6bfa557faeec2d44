// Points to voxels to features, on either device.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "common/layer_pairs.hpp"
#include "common/library.hpp"
#include "common/seeded_weights.hpp"
#include "common/stopwatch.hpp"
#include "job.hpp"

namespace backbone {

/// Sees each layer of one pass.
template <class Device>
struct Recorder {
  example::Stopwatch<Device> stopwatch;
  std::vector<LayerReport> layers{};
  std::vector<spvox::IndicePairs<3, Device>> pairs{};
  /// Takes over for a pass of its own, since it would spoil the times.
  spvox::LayerDump* dump = nullptr;

  template <class Conv, class Sparse>
  void operator()(const std::string& name, const Conv& conv, const Sparse& in, const Sparse& out) {
    if (dump) return (*dump)(name, conv, in, out);
    stopwatch.mark();
    layers.push_back({name, in.channels(), out.channels(), out.rows(), 0});
    pairs.push_back(example::pairs_between(conv, in, out));
  }
};

/// Calibrates first, unless the weights came with ranges.
template <class Network, class Sparse>
std::vector<spvox::LayerCalibration> switch_to_int8(Network& model, const Job& job,
                                                    const Sparse& x) {
  const auto is_range = [](const auto& entry) { return entry.first.ends_with(".input_range"); };
  const auto& percentile = job.arguments.percentile;
  std::vector<spvox::LayerCalibration> report;
  if (percentile || !job.weights || std::ranges::none_of(job.weights->tensors, is_range)) {
    if (x.rows() == 0)
      throw std::invalid_argument(
          "the scan has no voxels to calibrate on; give --weights with ranges");
    report = spvox::calibrate(model, std::vector{x},
                              spvox::CalibrationOptions{percentile.value_or(100)});
  }
  spvox::use_int8(model);
  return report;
}

template <class T, class Network, class Device>
Result run_model(Network model, const Job& job, const Device& device) {
  if (job.weights) {
    spvox::load_pretrained(model, *job.weights,
                           spvox::PretrainedOptions{.layout = job.arguments.layout});
  } else {
    example::amplify_initial_weights(model);
  }
  const auto voxels = spvox::voxelize(job.points.to(device), job.voxels);
  const auto x = voxels.tensor.template cast<T>();
  std::vector<spvox::LayerCalibration> calibration;
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, spvox::Half>) {
    if (job.arguments.type == Type::int8) calibration = switch_to_int8(model, job, x);
  }

  const spvox::Cpu& cpu = job.points.device();
  std::vector<double> best;
  for (int pass = 1;; ++pass) {
    x.coordinates().release_pairs();
    Recorder<Device> recorder{example::Stopwatch<Device>(device)};
    recorder.stopwatch.mark();
    const auto y = model(x, recorder);
    if (const auto laps = recorder.stopwatch.laps(); pass == 1 || total(laps) < total(best))
      best = laps;
    if (pass < job.arguments.repeat) continue;

    std::vector<LayerReport>& layers = recorder.layers;
    for (std::size_t i = 0; i < layers.size(); ++i) layers[i].pairs = recorder.pairs[i].count();
    spvox::LayerDump dump;
    recorder.dump = &dump;
    if (!job.arguments.dump.empty()) static_cast<void>(model(x, recorder));
    return {voxels.tensor.to(cpu),
            y.template cast<float>().to(cpu),
            voxels.dropped(),
            layers,
            best,
            dump.dict(),
            job.arguments.save.empty() ? spvox::StateDict{}
                                       : spvox::state_dict(model, spvox::WeightLayout::spconv2),
            calibration};
  }
}

template <class T, class Device>
Result run_as(const Job& job, const Device& device) {
  const auto channels = static_cast<int>(job.points.extent(1));
  switch (job.arguments.model) {
    case Model::spmiddlefhd:
      return run_model<T>(
          spvox::SpMiddleFHD<T, Device>(device, spvox::SpMiddleFHDOptions{.in_channels = channels}),
          job, device);
    case Model::voxel8x:
      return run_model<T>(spvox::VoxelBackBone8x<T, Device>(
                              device, spvox::VoxelBackBone8xOptions{.in_channels = channels}),
                          job, device);
    case Model::voxelres8x:
      return run_model<T>(spvox::VoxelResBackBone8x<T, Device>(
                              device, spvox::VoxelResBackBone8xOptions{.in_channels = channels}),
                          job, device);
    default:
      return run_model<T>(
          spvox::SpUNet<T, Device>(
              device, spvox::SpUNetOptions{.in_channels = channels, .classes = job.classes}),
          job, device);
  }
}

template <class Device>
Result run(const Job& job, const Device& device) {
  switch (job.arguments.type) {
    case Type::f32: return run_as<float>(job, device);
    case Type::tf32: return run_as<spvox::Tf32>(job, device);
    case Type::f16: return run_as<spvox::Half>(job, device);
    case Type::int8:
      return job.arguments.gpu ? run_as<spvox::Half>(job, device) : run_as<float>(job, device);
    default: return run_as<spvox::BFloat16>(job, device);
  }
}

/// In cuda.cu, the one file that needs CUDA.
Result run_on_gpu(const Job& job, int ordinal);

}  // namespace backbone
