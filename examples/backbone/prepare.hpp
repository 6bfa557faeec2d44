// Reads the scan and the checkpoint, and fits them to each other.
#pragma once

#include <spvox/io/safetensors.hpp>

#include "common/fitted_voxels.hpp"
#include "common/library.hpp"
#include "common/street_scene.hpp"
#include "job.hpp"

namespace backbone {

/// Gives the input channels, which like the classes follow from the checkpoint's sizes.
inline int read_weights(Job& job) {
  const Model model = job.arguments.model;
  const auto& weights = job.weights.emplace(spvox::io::read_safetensors(job.arguments.weights));
  job.classes = static_cast<int>(example::values_under(weights, "final.bias"));
  return example::input_channels(
      weights, model == Model::spmiddlefhd ? "middle_conv.0.weight" : "conv_input.0.weight",
      model == Model::spunet ? 32 * 125 : 16 * 27);
}

inline Job prepare(const Arguments& arguments) {
  using spvox::Cpu;
  const Cpu cpu = arguments.threads ? Cpu{*arguments.threads} : Cpu{};
  std::vector<std::string> notes;
  const auto cloud = arguments.scan.empty()
                         ? spvox::io::Cloud{example::StreetScene{}.scan(cpu)}
                         : example::read_scan(arguments.scan, arguments.reading, cpu, notes);
  const Points& points = cloud.points;
  Job job{arguments,
          points,
          {},
          spvox::SpUNetOptions{}.classes,
          {},
          notes,
          example::fields_of(arguments.scan, arguments.reading),
          cloud.origin};
  std::int64_t channels = points.extent(1);
  switch (arguments.model) {
    case Model::spmiddlefhd:
    case Model::voxel8x:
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
  if (!arguments.weights.empty()) channels = read_weights(job);
  job.points = example::fit_channels(points, channels, job.notes);
  return job;
}

}  // namespace backbone
