// Points to boxes, on either device.
#pragma once

#include <optional>

#include "common/scans.hpp"
#include "common/seeded_weights.hpp"
#include "common/stopwatch.hpp"

namespace detect {

struct Job {
  example::Points points;
  std::optional<spvox::StateDict> weights;
  std::optional<spvox::WeightLayout> layout;
  bool half;
  spvox::DecodeOptions decoding;
};

struct Result {
  spvox::Tensor<float, 2, spvox::Cpu> boxes;
  spvox::Tensor<float, 1, spvox::Cpu> scores;
  spvox::Tensor<int, 1, spvox::Cpu> labels;
  spvox::DroppedPoints dropped;
  double milliseconds;
};

template <class T, class Device>
Result run_as(const Job& job, const Device& device) {
  spvox::VoxelNeXt<T, Device> model(
      device, spvox::VoxelNeXtOptions{.in_channels = static_cast<int>(job.points.extent(1))});
  if (job.weights) {
    spvox::load_pretrained(model, *job.weights, spvox::PretrainedOptions{.layout = job.layout});
  } else {
    example::amplify_initial_weights(model);
  }
  const auto points = job.points.to(device);

  example::Stopwatch<Device> stopwatch(device);
  stopwatch.mark();
  const auto voxels = spvox::voxelize(points, model.nuscenes_voxels());
  const auto found = spvox::decode_boxes(model(voxels.tensor.template cast<T>()), job.decoding);
  stopwatch.mark();

  const spvox::Cpu& cpu = job.points.device();
  const int count = found.counts.to_vector()[0];  // of the one sample
  const auto room = found.scores.size();
  return {found.boxes.template reshape<2>({room, found.boxes.extent(2)}).slice(0, count).to(cpu),
          found.scores.template reshape<1>({room}).slice(0, count).to(cpu),
          found.labels.template reshape<1>({room}).slice(0, count).to(cpu), voxels.dropped(),
          stopwatch.laps()[0]};
}

template <class Device>
Result run(const Job& job, const Device& device) {
  return job.half ? run_as<spvox::Half>(job, device) : run_as<float>(job, device);
}

/// In cuda.cu, the one file that needs CUDA.
Result run_on_gpu(const Job& job, int ordinal);

}  // namespace detect
