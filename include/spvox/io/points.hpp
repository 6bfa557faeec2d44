// Reads point clouds.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "spvox/core/tensor.hpp"
#include "spvox/cpu/memory.hpp"

namespace spvox {
namespace io {

struct ReadPointsOptions {
  /// The fields to read, in this order, named in any letter case. One of several values gives as
  /// many channels. By default they are x, y, z and, if the file has it, intensity; of an array
  /// they are all its columns.
  std::vector<std::string> fields{};
  /// Subtracted from x, y and z in double. A float cannot hold the centimetres of a map coordinate.
  std::array<double, 3> origin{};
  /// The names of the floats in a record, for a file with no header, or of an array's columns. By
  /// default a `.bin` has x, y, z and intensity, as KITTI's, and a `.pcd.bin` has ring as well, as
  /// nuScenes'.
  std::vector<std::string> raw_fields{};
};

}  // namespace io

namespace detail {

// read_cloud.hpp defines these. They are templates so that `spvox::compiled` can hold them.
template <class Host>
std::vector<std::string> read_field_names(const std::filesystem::path& path,
                                          const io::ReadPointsOptions& options);
template <class Host>
Tensor<float, 2, Host> read_cloud(const std::filesystem::path& path,
                                  const io::ReadPointsOptions& options, const Host& cpu);

}  // namespace detail

namespace io {

/// Reads a PCD, PLY, LAS or `.npy` file, or one of raw float records, into `[points, channels]` on
/// `cpu`. Points keep their order, those that are not finite too. Throws `FileError`.
[[nodiscard]] inline Tensor<float, 2, Cpu> read_points(const std::filesystem::path& path,
                                                       const ReadPointsOptions& options = {},
                                                       const Cpu& cpu = {}) {
  return detail::read_cloud(path, options, cpu);
}

/// The names of the fields that `read_points` reads with these options, in its order.
[[nodiscard]] inline std::vector<std::string> read_point_fields(
    const std::filesystem::path& path, const ReadPointsOptions& options = {}) {
  return detail::read_field_names<Cpu>(path, options);
}

}  // namespace io
}  // namespace spvox
