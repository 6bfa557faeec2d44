// Reads point clouds.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "spvox/core/tensor.hpp"
#include "spvox/cpu/memory.hpp"
#include "spvox/io/cloud_body.hpp"
#include "spvox/io/pcd_header.hpp"
#include "spvox/io/ply_header.hpp"

namespace spvox {
namespace io {

struct ReadPointsOptions {
  /// The fields to read, in this order, named in any letter case. One of several values gives as
  /// many channels. By default they are x, y, z and, if the file has it, intensity.
  std::vector<std::string> fields{};
  /// Subtracted from x, y and z in double. A float cannot hold the centimetres of a map coordinate.
  std::array<double, 3> origin{};
  /// The names of the floats in a record, for a file with no header. By default a `.bin` has x, y,
  /// z and intensity, as KITTI's, and a `.pcd.bin` has ring as well, as nuScenes'.
  std::vector<std::string> raw_fields{};
};

}  // namespace io

namespace detail {

inline CloudHeader raw_header(const InputFile& file, const std::string& name,
                              std::vector<std::string> fields) {
  if (fields.empty()) {
    if (!name.ends_with(".bin")) {
      file.reject("is of no known format; give a PCD or PLY file, or a .bin of float records");
    }
    fields = {"x", "y", "z", "intensity"};
    if (name.ends_with(".pcd.bin")) fields.emplace_back("ring");
  }
  CloudElement points{"point"};
  for (const std::string& field : fields) points.fields.push_back({lower_case(field)});
  if (file.size() % points.bytes() != 0) {
    file.reject("has ", file.size(), " bytes, not a whole number of ", points.bytes(),
                "-byte points ", fields, "; it is cut short, or has other fields");
  }
  points.records = file.size() / points.bytes();
  return {.elements = {points}};
}

/// The first word of a file tells its format, and failing that its name does.
inline CloudHeader read_cloud_header(InputFile& file, const std::string& name,
                                     const std::vector<std::string>& raw_fields) {
  const std::string start =
      file.read(0, lesser<std::uint64_t>(file.size(), max_cloud_header_bytes));
  const bool whole = start.size() == file.size();
  // The limit must not cut a line in two.
  TextLines lines(file,
                  std::string_view(start).substr(0, whole ? start.size() : start.rfind('\n') + 1));
  const std::string first = lines.next() ? lower_case(lines.words()[0]) : "";
  const bool says_pcd = first == "version" || first == "fields";
  const bool named = raw_fields.empty() && (name.ends_with(".pcd") || name.ends_with(".ply"));
  if (first != "ply" && !says_pcd && !named) return raw_header(file, name, raw_fields);
  const bool ply = first == "ply" || (!says_pcd && name.ends_with(".ply"));

  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    file.reject("is UTF-16 text; save it as UTF-8");
  }
  std::optional<CloudHeader> header;
  if (!first.empty()) header = ply ? parse_ply_header(file, lines) : parse_pcd_header(file, lines);
  if (!header && whole) {
    file.reject("ends before the ", ply ? "end_header" : "DATA", " of its header; it is cut short");
  }
  if (!header) file.reject("has a header over the limit of ", max_cloud_header_bytes, " bytes");
  header->bytes = lines.position();
  header->lines = lines.line();
  return *header;
}

}  // namespace detail

namespace io {

/// Reads a PCD, a PLY or a file of raw float records into `[points, channels]` on `cpu`. Points
/// keep their order, those that are not finite too. Throws `FileError`.
[[nodiscard]] inline Tensor<float, 2, Cpu> read_points(const std::filesystem::path& path,
                                                       const ReadPointsOptions& options = {},
                                                       const Cpu& cpu = {}) {
  detail::InputFile file("io::read_points", path);
  const detail::CloudHeader header = detail::read_cloud_header(
      file, detail::lower_case(path.filename().string()), options.raw_fields);
  detail::check_promise(file, header);
  const auto channels =
      detail::choose_channels(file, header.points(), options.fields, options.origin);

  return file.within_memory([&] {
    detail::CloudBody body(file, header, channels);
    Tensor<float, 2, Cpu> points(
        cpu, {static_cast<std::int64_t>(header.points().records), std::ssize(channels)});
    body.read(points.data());
    return points;
  });
}

}  // namespace io
}  // namespace spvox
