// Reads point clouds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "spvox/core/tensor.hpp"
#include "spvox/cpu/memory.hpp"
#include "spvox/io/file.hpp"

namespace spvox::io {

/// Reads a scan of raw float records into `[points, channels]` on `cpu`. The name gives the record:
/// KITTI's `.bin` holds x, y, z and reflectance, and nuScenes' `.pcd.bin` a ring index as well.
/// Throws `FileError`.
[[nodiscard]] inline Tensor<float, 2, Cpu> read_points(const std::filesystem::path& path,
                                                       const Cpu& cpu = {}) {
  detail::InputFile file("io::read_points", path);
  std::string name = path.filename().string();
  for (char& c : name) c = 'A' <= c && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (!name.ends_with(".bin")) file.reject("is of no known format; give a KITTI .bin scan");

  const std::int64_t channels = name.ends_with(".pcd.bin") ? 5 : 4;
  const std::uint64_t record = channels * sizeof(float);
  if (file.size() % record != 0) {
    file.reject("has ", file.size(), " bytes, not a whole number of ", record,
                "-byte points; it is cut short or of another format");
  }
  Tensor<float, 2, Cpu> points(cpu, {static_cast<std::int64_t>(file.size() / record), channels});
  file.read(0, points.data(), file.size());
  return points;
}

}  // namespace spvox::io
