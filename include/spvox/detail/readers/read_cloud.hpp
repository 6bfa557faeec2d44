// Tells the format of a point cloud, and reads it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spvox/detail/readers/cloud_body.hpp"
#include "spvox/detail/readers/cloud_offsets.hpp"
#include "spvox/detail/readers/las_header.hpp"
#include "spvox/detail/readers/npy_header.hpp"
#include "spvox/detail/readers/pcd_header.hpp"
#include "spvox/detail/readers/ply_header.hpp"
#include "spvox/detail/readers/raw_header.hpp"
#include "spvox/io/points.hpp"

namespace spvox::detail {

/// The first word of a file tells its format, and failing that its name does.
inline CloudHeader read_cloud_header(InputFile& file, const std::filesystem::path& path,
                                     const io::ReadPointsOptions& options) {
  const bool raw = !options.raw_fields.empty() || options.raw_type;
  const std::string name = lower_case(path.filename().string());
  const std::string start =
      file.read(0, lesser<std::uint64_t>(file.size(), max_cloud_header_bytes));
  if (start.starts_with(npy_magic)) return parse_npy_header(file, start, options);
  // A raw scan could start with these four letters, as a float.
  if (start.starts_with(las_magic) && !raw && !name.ends_with(".bin"))
    return parse_las_header(file, start);
  const bool whole = start.size() == file.size();
  // The limit must not cut a line in two.
  TextLines lines(file, std::string_view(start).substr(
                            0, whole ? start.size() : start.find_last_of("\r\n") + 1));
  const std::string first = lines.next() ? lower_case(lines.words()[0]) : "";
  const bool says_pcd = first == "version" || first == "fields";
  const bool named = !raw && (name.ends_with(".pcd") || name.ends_with(".ply"));
  if (first != "ply" && !says_pcd && !named) return raw_header(file, start, name, options);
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
  const CloudHeader header = read_cloud_header(file, path, options);
  auto names = chosen_fields(header, options.fields);
  choose_channels(file, header.points(), names, options.origin);
  return names;
}

template <class Host>
io::Cloud load_cloud(const std::filesystem::path& path, const io::ReadPointsOptions& options,
                     const Host& cpu, bool may_shift) {
  InputFile file(may_shift ? "io::read_cloud" : "io::read_points", path);
  const CloudHeader header = read_cloud_header(file, path, options);
  check_promise(file, header);
  auto channels =
      choose_channels(file, header.points(), chosen_fields(header, options.fields), options.origin);

  return file.within_memory([&] {
    CloudBody<float> body(file, header, channels);
    io::Cloud cloud{
        {cpu, {static_cast<std::int64_t>(header.points().records), std::ssize(channels)}},
        options.origin};
    const std::vector<double> shifts = needed_shifts(channels, body.read(cloud.points.data()));
    const bool origin_is_open = options.origin == std::array<double, 3>{};
    for (std::size_t i = 0; i < channels.size(); ++i) {
      if (channels[i].axis)
        cloud.origin[*channels[i].axis] = options.origin[*channels[i].axis] + shifts[i];
    }
    for (std::size_t i = 0; i < channels.size(); ++i) {
      CloudChannel& channel = channels[i];
      if (shifts[i] != 0 && (!may_shift || (channel.axis && !origin_is_open)))
        reject_loss(file, header.points(), channel, shifts[i], cloud.origin);
      channel.origin += shifts[i];
      cloud.offsets.push_back(channel.axis ? cloud.origin[*channel.axis] : shifts[i]);
    }
    if (std::ranges::any_of(shifts, std::identity{})) body.read(cloud.points.data());
    return cloud;
  });
}

}  // namespace spvox::detail
