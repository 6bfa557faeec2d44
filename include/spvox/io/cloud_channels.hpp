// Which values of a file's points become which channels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "spvox/io/cloud_header.hpp"
#include "spvox/io/text_lines.hpp"
#include "spvox/kernel/operands.hpp"

namespace spvox::detail {

/// Value `item` of field `field`, less `origin`.
struct CloudChannel {
  std::size_t field;
  std::uint64_t item;
  double origin;
};

inline std::vector<std::string> default_fields(const CloudElement& points) {
  // The second is CloudCompare's name for it.
  for (const char* intensity : {"intensity", "scalar_intensity"}) {
    if (std::ranges::count(points.fields, intensity, &CloudField::name) > 0) {
      return {"x", "y", "z", intensity};
    }
  }
  return {"x", "y", "z"};
}

inline std::size_t find_field(const InputFile& file, const CloudElement& points,
                              const std::string& name) {
  const auto& fields = points.fields;
  const auto found = std::ranges::find(fields, name, &CloudField::name);
  if (found == fields.end() || found->is_padding()) {
    constexpr std::size_t most = 64;
    std::vector<std::string> names;
    for (const CloudField& field : fields) {
      if (!field.is_padding() && names.size() < most) names.push_back(printable(field.name));
    }
    file.reject("has no field ", excerpt(name), "; choose among ", names);
  }
  if (std::ranges::count(fields, name, &CloudField::name) > 1) {
    file.reject("has several fields named ", excerpt(name), "; rename all but one");
  }
  if (found->length_type) file.reject("has a list in ", excerpt(name), ", which is no channel");
  return static_cast<std::size_t>(found - fields.begin());
}

inline std::vector<CloudChannel> choose_channels(const InputFile& file, const CloudElement& points,
                                                 const std::vector<std::string>& names,
                                                 const std::array<double, 3>& origin) {
  std::vector<CloudChannel> channels;
  for (const std::string& given : names.empty() ? default_fields(points) : names) {
    const std::string name = lower_case(given);
    const std::size_t field = find_field(file, points, name);
    const std::uint64_t count = points.fields[field].count;
    const bool is_position = name == "x" || name == "y" || name == "z";
    if (is_position && count != 1) file.reject("has ", count, " values of ", name, " in a point");
    if (channels.size() + count > max_channels) {
      file.reject("has over ", max_channels, " values in the chosen fields; choose fewer");
    }
    for (std::uint64_t item = 0; item < count; ++item) {
      channels.push_back({field, item, is_position ? origin[name[0] - 'x'] : 0});
    }
  }
  return channels;
}

}  // namespace spvox::detail
