// Tells the format of a point cloud, and reads it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spvox/io/cloud_body.hpp"
#include "spvox/io/pcd_header.hpp"
#include "spvox/io/ply_header.hpp"
#include "spvox/io/points.hpp"

namespace spvox::detail {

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

template <class Host>
Tensor<float, 2, Host> read_cloud(const std::filesystem::path& path,
                                  const io::ReadPointsOptions& options, const Host& cpu) {
  InputFile file("io::read_points", path);
  const CloudHeader header =
      read_cloud_header(file, lower_case(path.filename().string()), options.raw_fields);
  check_promise(file, header);
  const auto channels = choose_channels(file, header.points(), options.fields, options.origin);

  return file.within_memory([&] {
    CloudBody body(file, header, channels);
    Tensor<float, 2, Host> points(
        cpu, {static_cast<std::int64_t>(header.points().records), std::ssize(channels)});
    body.read(points.data());
    return points;
  });
}

}  // namespace spvox::detail
