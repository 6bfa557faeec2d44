// Points to voxels to features, on either device.
#pragma once

#include <cstdint>
#include <numeric>
#include <optional>
#include <spvox/spvox.hpp>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "seeded_weights.hpp"
#include "stopwatch.hpp"

namespace backbone {

struct Job {
  Arguments arguments;
  spvox::Tensor<float, 2, spvox::Cpu> points;
  std::optional<spvox::StateDict> weights;
};

struct LayerReport {
  std::string name;
  int in_channels;
  int out_channels;
  std::int64_t voxels;
  std::int64_t pairs;
};

struct Result {
  spvox::SparseTensor<float, 3, spvox::Cpu> input;
  spvox::SparseTensor<float, 3, spvox::Cpu> output;
  spvox::DroppedPoints dropped;
  std::vector<LayerReport> layers;
  std::vector<double> milliseconds;  // of each layer in the best pass
};

inline double total(const std::vector<double>& laps) {
  return std::accumulate(laps.begin(), laps.end(), 0.0);
}

/// The checkpoint may hold a whole detector. The backbone's keys are those that start as its first
/// weight's does.
inline std::string find_prefix(const spvox::StateDict& weights) {
  const std::string first = "middle_conv.0.weight";
  std::vector<std::string> prefixes;
  for (const auto& [key, tensor] : weights.tensors) {
    if (key.ends_with("." + first)) prefixes.push_back(key.substr(0, key.size() - first.size()));
  }
  if (prefixes.size() > 1) {
    reject("the checkpoint holds backbones under both " + prefixes[0] + " and " + prefixes[1] +
           "; keep one");
  }
  return prefixes.empty() ? "" : prefixes[0];
}

template <class T, class Device>
Result run_as(const Job& job, const Device& device) {
  spvox::SpMiddleFHD<T, Device> model(device);
  if (job.weights && job.arguments.layout) {
    spvox::load_state_dict(model, *job.weights, *job.arguments.layout, find_prefix(*job.weights));
  } else {
    amplify_initial_weights(model);
  }
  const auto voxels = spvox::voxelize(job.points.to(device), model.kitti_voxels());
  const auto x = voxels.tensor.template cast<T>();

  auto y = x;
  std::vector<double> best;
  std::vector<LayerReport> layers;
  std::vector<spvox::IndicePairs<3, Device>> pairs;
  for (int pass = 0; pass < job.arguments.repeat; ++pass) {
    layers.clear();
    pairs.clear();
    x.coordinates().release_pairs();
    Stopwatch<Device> stopwatch(device);
    stopwatch.mark();
    y = model(x, [&](const std::string& name, const auto& conv, const auto& in, const auto& out) {
      stopwatch.mark();
      layers.push_back({name, in.channels(), out.channels(), out.rows(), 0});
      pairs.push_back(conv.pairs(in.coordinates()));
    });
    if (const auto laps = stopwatch.laps(); pass == 0 || total(laps) < total(best)) best = laps;
  }
  for (std::size_t i = 0; i < layers.size(); ++i) layers[i].pairs = pairs[i].count();

  const spvox::Cpu& cpu = job.points.device();
  return {voxels.tensor.to(cpu), y.template cast<float>().to(cpu), voxels.dropped(), layers, best};
}

template <class Device>
Result run(const Job& job, const Device& device) {
  return job.arguments.half ? run_as<spvox::Half>(job, device) : run_as<float>(job, device);
}

/// In cuda.cu, the one file that needs nvcc.
Result run_on_gpu(const Job& job, int ordinal);

}  // namespace backbone
