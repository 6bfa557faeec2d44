// Tells the format of a point cloud, and reads it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spvox/io/cloud_body.hpp"
#include "spvox/io/las_header.hpp"
#include "spvox/io/npy_header.hpp"
#include "spvox/io/pcd_header.hpp"
#include "spvox/io/ply_header.hpp"
#include "spvox/io/points.hpp"
#include "spvox/io/raw_header.hpp"

namespace spvox::detail {

/// The first word of a file tells its format, and failing that its name does.
inline CloudHeader read_cloud_header(InputFile& file, const std::filesystem::path& path,
                                     const std::vector<std::string>& raw_fields) {
  const std::string name = lower_case(path.filename().string());
  const std::string start =
      file.read(0, lesser<std::uint64_t>(file.size(), max_cloud_header_bytes));
  if (start.starts_with(npy_magic)) return parse_npy_header(file, start, raw_fields);
  // A raw scan could start with these four letters, as a float.
  if (start.starts_with(las_magic) && raw_fields.empty() && !name.ends_with(".bin"))
    return parse_las_header(file, start);
  const bool whole = start.size() == file.size();
  // The limit must not cut a line in two.
  TextLines lines(file, std::string_view(start).substr(
                            0, whole ? start.size() : start.find_last_of("\r\n") + 1));
  const std::string first = lines.next() ? lower_case(lines.words()[0]) : "";
  const bool says_pcd = first == "version" || first == "fields";
  const bool named = raw_fields.empty() && (name.ends_with(".pcd") || name.ends_with(".ply"));
  if (first != "ply" && !says_pcd && !named) return raw_header(file, start, name, raw_fields);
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

template <class Host>
std::vector<std::string> read_field_names(const std::filesystem::path& path,
                                          const io::ReadPointsOptions& options) {
  InputFile file("io::read_point_fields", path);
  const CloudHeader header = read_cloud_header(file, path, options.raw_fields);
  auto names = chosen_fields(header, options.fields);
  choose_channels(file, header.points(), names, options.origin);
  return names;
}

template <class Host>
Tensor<float, 2, Host> read_cloud(const std::filesystem::path& path,
                                  const io::ReadPointsOptions& options, const Host& cpu) {
  InputFile file("io::read_points", path);
  const CloudHeader header = read_cloud_header(file, path, options.raw_fields);
  check_promise(file, header);
  const auto channels =
      choose_channels(file, header.points(), chosen_fields(header, options.fields), options.origin);

  return file.within_memory([&] {
    CloudBody body(file, header, channels);
    Tensor<float, 2, Host> points(
        cpu, {static_cast<std::int64_t>(header.points().records), std::ssize(channels)});
    body.read(points.data());
    return points;
  });
}

}  // namespace spvox::detail
