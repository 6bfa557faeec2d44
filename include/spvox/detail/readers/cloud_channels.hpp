// Which values of a file's points become which channels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "spvox/detail/kernel/operands.hpp"
#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/text_lines.hpp"

namespace spvox::detail {

/// Value `item` of field `field`.
struct CloudChannel {
  std::size_t field;
  std::uint64_t item;
  /// How to load it: a packed float is loaded as its bits.
  FieldType type;
  double scale = 1;
  double origin = 0;
  const PackedField* packed = nullptr;
  bool big_endian = false;
  /// For x, y and z.
  std::optional<int> axis{};

  [[nodiscard]] double from(double stored) const {
    if (!packed) return stored * scale - origin;
    if (!(std::abs(stored) <= 0x1p32)) return std::numeric_limits<double>::quiet_NaN();
    const auto word = static_cast<std::uint32_t>(static_cast<std::int64_t>(stored));
    return word >> packed->shift & ((1U << packed->bits) - 1);
  }
};

/// Those `given`, in lower case, or else the default ones.
inline std::vector<std::string> chosen_fields(const CloudHeader& header,
                                              const std::vector<std::string>& given) {
  const std::vector<CloudField>& fields = header.points().fields;
  std::vector<std::string> names(given.size());
  std::ranges::transform(given, names.begin(), lower_case);
  if (!names.empty()) return names;
  if (header.reads_all) {
    for (const CloudField& field : fields) {
      if (!field.is_padding()) names.push_back(field.name);
    }
    return names;
  }
  // The second is CloudCompare's name for it.
  for (const char* intensity : {"intensity", "scalar_intensity"}) {
    if (std::ranges::count(fields, intensity, &CloudField::name) > 0)
      return {"x", "y", "z", intensity};
  }
  return {"x", "y", "z"};
}

[[noreturn]] inline void reject_absent(const InputFile& file, const CloudElement& points,
                                       const std::string& name) {
  constexpr std::size_t most = 64;
  std::vector<std::string> names;
  for (const CloudField& field : points.fields) {
    if (!field.is_padding() && names.size() < most) names.push_back(printable(field.name));
  }
  for (const PackedField& part : points.packed) names.push_back(part.name);
  file.reject("has no field ", excerpt(name), "; choose among ", names);
}

/// That of the first value of the field `name`.
inline CloudChannel find_channel(const InputFile& file, const CloudElement& points,
                                 const std::string& name) {
  const auto& fields = points.fields;
  const auto found = std::ranges::find(fields, name, &CloudField::name);
  if (found == fields.end() || found->is_padding()) {
    const auto part = std::ranges::find(points.packed, name, &PackedField::name);
    if (part == points.packed.end()) reject_absent(file, points, name);
    const FieldType type = fields[part->field].type;
    return {.field = part->field,
            .item = 0,
            .type = type == FieldType::f32 ? FieldType::u32 : type,
            .packed = &*part,
            .big_endian = fields[part->field].big_endian};
  }
  if (std::ranges::count(fields, name, &CloudField::name) > 1) {
    file.reject("has several fields named ", excerpt(name), "; rename all but one");
  }
  if (found->length_type) file.reject("has a list in ", excerpt(name), ", which is no channel");
  return {.field = static_cast<std::size_t>(found - fields.begin()),
          .item = 0,
          .type = found->type,
          .big_endian = found->big_endian};
}

inline std::vector<CloudChannel> choose_channels(const InputFile& file, const CloudElement& points,
                                                 const std::vector<std::string>& names,
                                                 const std::array<double, 3>& origin) {
  std::vector<CloudChannel> channels;
  for (const std::string& name : names) {
    CloudChannel channel = find_channel(file, points, name);
    const CloudField& field = points.fields[channel.field];
    const std::uint64_t count = field.count;
    if (name == "x" || name == "y" || name == "z") {
      if (count != 1) file.reject("has ", count, " values of ", name, " in a point");
      channel.axis = name[0] - 'x';
    }
    if (channels.size() + count > max_channels) {
      file.reject("has over ", max_channels, " values in the chosen fields; choose fewer");
    }
    for (; channel.item < count; ++channel.item) {
      const Scaling scaling = field.scalings.empty() ? Scaling{} : field.scalings[channel.item];
      channel.scale = scaling.scale;
      channel.origin = (channel.axis ? origin[*channel.axis] : 0) - scaling.offset;
      channels.push_back(channel);
    }
  }
  return channels;
}

}  // namespace spvox::detail
