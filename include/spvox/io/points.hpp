// Reads point clouds.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spvox/core/tensor.hpp"
#include "spvox/detail/cpu/memory.hpp"
#include "spvox/ops/points/point_field.hpp"

namespace spvox {
namespace io {

struct ReadPointsOptions {
  /// The fields to read, in this order, named in any letter case. One of several values gives as
  /// many channels. By default they are x, y, z and, if the file has it, intensity; of a plain
  /// array they are all its columns.
  std::vector<std::string> fields{};
  /// Subtracted from x, y and z in double. A float cannot hold the centimetres of a map coordinate.
  std::array<double, 3> origin{};
  /// The names of the values in a record, for a file with no header, or of an array's columns. By
  /// default a `.bin` has x, y, z and intensity, as KITTI's, and a `.pcd.bin` has ring as well, as
  /// nuScenes'.
  std::vector<std::string> raw_fields{};
  /// The type of those values in a file with no header. By default it is `f32`, or `f64` if their
  /// bits plainly are those of doubles.
  std::optional<FieldType> raw_type{};
  /// The axis of an array that counts its points, 0 or 1. By default it is 0, and an array that
  /// could well be `[columns, points]` is refused.
  std::optional<int> point_axis{};
};

struct Cloud {
  /// `[points, channels]`.
  Tensor<float, 2, Cpu> points;
  /// What was subtracted from x, y and z.
  std::array<double, 3> origin{};
  /// What was subtracted from each channel: that origin, or as much from a field such as a time.
  std::vector<double> offsets{};
};

}  // namespace io

namespace detail {

// read_cloud.hpp defines these. They are templates so that `spvox::compiled` can hold them.
template <class Host>
std::vector<std::string> read_field_names(const std::filesystem::path& path,
                                          const io::ReadPointsOptions& options);
template <class Host>
io::Cloud load_cloud(const std::filesystem::path& path, const io::ReadPointsOptions& options,
                     const Host& cpu, bool may_shift);

}  // namespace detail

namespace io {

/// Reads a PCD, PLY, LAS or `.npy` file, or one of raw records, into `[points, channels]` on
/// `cpu`. Points keep their order, those that are not finite too. Throws `FileError`, also if
/// floats would lose what the file holds, as of map coordinates; the message then names an origin.
[[nodiscard]] inline Tensor<float, 2, Cpu> read_points(const std::filesystem::path& path,
                                                       const ReadPointsOptions& options = {},
                                                       const Cpu& cpu = {}) {
  return detail::load_cloud(path, options, cpu, false).points;
}

/// The same, but where floats would lose what the file holds, it chooses an origin amid the points,
/// unless the options have one. Other clouds are read as they are.
[[nodiscard]] inline Cloud read_cloud(const std::filesystem::path& path,
                                      const ReadPointsOptions& options = {}, const Cpu& cpu = {}) {
  return detail::load_cloud(path, options, cpu, true);
}

/// The names of the fields that `read_points` reads with these options, in its order.
[[nodiscard]] inline std::vector<std::string> read_point_fields(
    const std::filesystem::path& path, const ReadPointsOptions& options = {}) {
  return detail::read_field_names<Cpu>(path, options);
}

}  // namespace io
}  // namespace spvox
