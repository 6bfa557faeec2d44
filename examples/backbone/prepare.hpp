// Reads the scan and the checkpoint, and fits them to each other.
#pragma once

#include <algorithm>
#include <spvox/io/safetensors.hpp>
#include <string>
#include <vector>

#include "common/fitted_voxels.hpp"
#include "common/library.hpp"
#include "common/street_scene.hpp"
#include "job.hpp"

namespace backbone {

/// The checkpoint may hold a whole detector. The backbone's keys are those that start as the key of
/// its first weight does.
inline spvox::StateDict backbone_in(const spvox::StateDict& checkpoint, const std::string& first) {
  std::vector<std::string> prefixes;
  for (const auto& [key, tensor] : checkpoint.tensors) {
    if (("." + key).ends_with("." + first))
      prefixes.push_back(key.substr(0, key.size() - first.size()));
  }
  if (prefixes.empty()) reject("the checkpoint is missing " + first + "; check --model");
  if (prefixes.size() > 1) {
    reject("the checkpoint holds backbones under both '" + prefixes[0] + "' and '" + prefixes[1] +
           "'; keep one");
  }
  spvox::StateDict own{.metadata = checkpoint.metadata};
  for (const auto& [key, tensor] : checkpoint.tensors) {
    if (key.starts_with(prefixes[0])) own.tensors.emplace(key.substr(prefixes[0].size()), tensor);
  }
  return own;
}

/// Cuts channels off the end, or adds zeros there.
inline void fit_channels(Job& job, std::int64_t channels) {
  const std::int64_t held = job.points.extent(1);
  if (held == channels) return;
  job.notes.push_back("the scan has " + std::to_string(held) +
                      " values for each point and the model takes " + std::to_string(channels) +
                      (held < channels ? ", so zeros fill the rest" : ", so the rest are unused"));
  const auto fitted = Points::zeros(job.points.device(), {job.points.extent(0), channels});
  for (std::int64_t i = 0; i < fitted.extent(0); ++i) {
    std::copy_n(&job.points(i, 0), std::min(held, channels), &fitted(i, 0));
  }
  job.points = fitted;
}

/// Takes the input channels and the classes from the checkpoint's shapes. Shapes that say nothing
/// sensible are left for loading to report.
inline void read_weights(Job& job, std::int64_t& channels) {
  Arguments& arguments = job.arguments;
  const std::string first =
      arguments.model == Model::spmiddlefhd ? "middle_conv.0.weight" : "conv_input.0.weight";
  const spvox::StateDict checkpoint = spvox::io::read_safetensors(arguments.weights);
  if (!arguments.layout) arguments.layout = spvox::recorded_layout(checkpoint);
  if (!arguments.layout) reject("these weights need --layout spconv1 or --layout spconv2");
  job.weights = backbone_in(checkpoint, first);
  const auto& tensors = job.weights.tensors;
  if (const auto& shape = tensors.at(first).shape(); shape.size() == 5) {
    const bool out_last = arguments.layout == spvox::WeightLayout::spconv1;
    if (shape[out_last ? 0 : 1] == shape[2] && shape[out_last ? 2 : 3] == shape[1]) {
      channels = std::clamp<std::int64_t>(shape[out_last ? 3 : 4], 3, 1024);
    }
  }
  const auto bias = tensors.find("final.bias");
  const bool classifies = bias != tensors.end() && bias->second.shape().size() == 1;
  job.classes = classifies ? static_cast<int>(bias->second.shape()[0]) : 0;
}

inline std::string fields_of(const Arguments& arguments) {
  if (arguments.scan.empty()) return "x,y,z,intensity";
  std::string list;
  for (const std::string& name : spvox::io::read_point_fields(arguments.scan, arguments.reading)) {
    list += (list.empty() ? "" : ",") + name;
  }
  const bool guessed = arguments.scan.ends_with(".bin") && arguments.reading.raw_fields.empty();
  return guessed ? list + " (assumed from the file's name; see --raw-fields)" : list;
}

inline Job prepare(const Arguments& arguments) {
  using spvox::Cpu;
  const Cpu cpu = arguments.threads ? Cpu{*arguments.threads} : Cpu{};
  const Points points = arguments.scan.empty()
                            ? example::StreetScene{}.scan(cpu)
                            : spvox::io::read_points(arguments.scan, arguments.reading, cpu);
  Job job{arguments, points, {}, spvox::SpUNetOptions{}.classes, {}, {}, fields_of(arguments)};
  std::int64_t channels = points.extent(1);
  switch (arguments.model) {
    case Model::spmiddlefhd:
      job.voxels = spvox::SpMiddleFHD<float, Cpu>::kitti_voxels();
      channels = spvox::SpMiddleFHDOptions{}.in_channels;
      break;
    case Model::voxelres8x:
      job.voxels = spvox::VoxelResBackBone8x<float, Cpu>::nuscenes_voxels();
      channels = spvox::VoxelResBackBone8xOptions{}.in_channels;
      break;
    case Model::spunet:
      job.voxels = example::fitted_voxels(points, 0.05F);
      job.notes.emplace_back("indices are batch, x, y, z, as Pointcept's");
      break;
  }
  if (!arguments.weights.empty()) read_weights(job, channels);
  fit_channels(job, channels);
  return job;
}

}  // namespace backbone
