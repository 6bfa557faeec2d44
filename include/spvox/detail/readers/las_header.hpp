// The header of an uncompressed LAS file, versions 1.0 to 1.5 of the ASPRS format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/text_lines.hpp"

namespace spvox::detail {

inline constexpr std::string_view las_magic = "LASF";

/// Where the values that matter here lie in the header.
struct LasHeader {
  static constexpr int version = 24;            // u8 major, u8 minor
  static constexpr int size = 94;               // u16
  static constexpr int data_start = 96;         // u32
  static constexpr int variable_records = 100;  // u32
  static constexpr int format = 104;            // u8; LAZ sets one of its two high bits
  static constexpr int record_bytes = 105;      // u16
  static constexpr int short_count = 107;       // u32
  static constexpr int scales = 131;            // 3 f64
  static constexpr int offsets = 155;           // 3 f64
  static constexpr int waveforms = 227;         // u64, from 1.3
  static constexpr int extended_records = 235;  // u64, from 1.4
  static constexpr int count = 247;             // u64, from 1.4
  /// By minor version.
  static constexpr unsigned sizes[] = {227, 227, 227, 235, 375, 393};
};

/// The fields of a point format, under the names that laspy gives them.
inline CloudElement las_points(int format) {
  using Type = FieldType;
  CloudElement points{"point",
                      0,
                      {{"x", Type::i32},
                       {"y", Type::i32},
                       {"z", Type::i32},
                       {"intensity", Type::u16},
                       {"_", Type::u8},
                       {"_", Type::u8}}};
  const auto add = [&](std::initializer_list<CloudField> more) {
    points.fields.insert(points.fields.end(), more);
  };
  // These fill the two bytes from their lowest bit on.
  using Bits = std::initializer_list<std::pair<const char*, int>>;
  const auto pack = [&](Bits parts) {
    int bit = 0;
    for (const auto& [name, bits] : parts) {
      points.packed.push_back({name, static_cast<std::size_t>(4 + bit / 8), bit % 8, bits});
      bit += bits;
    }
  };
  if (format < 6) {
    pack({{"return_number", 3},
          {"number_of_returns", 3},
          {"scan_direction_flag", 1},
          {"edge_of_flight_line", 1},
          {"classification", 5},
          {"synthetic", 1},
          {"key_point", 1},
          {"withheld", 1}});
    add({{"scan_angle_rank", Type::i8}, {"user_data", Type::u8}});
  } else {
    pack({{"return_number", 4},
          {"number_of_returns", 4},
          {"synthetic", 1},
          {"key_point", 1},
          {"withheld", 1},
          {"overlap", 1},
          {"scanner_channel", 2},
          {"scan_direction_flag", 1},
          {"edge_of_flight_line", 1}});
    add({{"classification", Type::u8}, {"user_data", Type::u8}, {"scan_angle", Type::i16}});
  }
  add({{"point_source_id", Type::u16}});
  if (format != 0 && format != 2) add({{"gps_time", Type::f64}});
  const bool infrared = format == 8 || format == 10;
  if (infrared || format == 2 || format == 3 || format == 5 || format == 7) {
    add({{"red", Type::u16}, {"green", Type::u16}, {"blue", Type::u16}});
  }
  if (infrared) add({{"nir", Type::u16}});
  if (format == 4 || format == 5 || format >= 9) {
    add({{"wavepacket_index", Type::u8},
         {"wavepacket_offset", Type::u64},
         {"wavepacket_size", Type::u32},
         {"return_point_wave_location", Type::f32},
         {"x_t", Type::f32},
         {"y_t", Type::f32},
         {"z_t", Type::f32}});
  }
  return points;
}

/// The 192 bytes that describe one extra dimension.
inline CloudField las_extra_field(const InputFile& file, std::string_view description) {
  using Type = FieldType;
  constexpr Type types[] = {Type::u8,  Type::i8,  Type::u16, Type::i16, Type::u32,
                            Type::i32, Type::u64, Type::i64, Type::f32, Type::f64};
  const unsigned code = static_cast<unsigned char>(description[2]);
  const unsigned options = static_cast<unsigned char>(description[3]);
  const std::string_view name = description.substr(4, 32);
  CloudField field{lower_case(name.substr(0, name.find('\0'))), Type::u8, options};
  if (code == 0) return field;  // plain bytes, whose number takes the place of the options
  if (code > 30) file.reject("gives ", excerpt(field.name), " the type ", code, "; it is damaged");
  field.type = types[(code - 1) % 10];
  field.count = (code - 1) / 10 + 1;
  for (std::uint64_t item = 0; item < field.count; ++item) {
    Scaling& scaling = field.scalings.emplace_back();
    if ((options & 8) != 0) scaling.scale = number_at(description, 112 + 8 * item, Type::f64);
    if ((options & 16) != 0) scaling.offset = number_at(description, 136 + 8 * item, Type::f64);
  }
  return field;
}

/// The descriptions in the variable-length record of extra bytes, among those from `at` to `end`.
inline std::string las_extra_bytes(InputFile& file, std::uint64_t at, std::uint64_t end,
                                   std::uint64_t records) {
  constexpr std::uint64_t head_bytes = 54;
  for (; records > 0 && at + head_bytes <= end; --records) {
    const std::string head = file.read(at, head_bytes);
    const auto length = static_cast<std::uint64_t>(number_at(head, 20, FieldType::u16));
    at += head_bytes;
    if (head.compare(2, 9, "LASF_Spec") == 0 && number_at(head, 18, FieldType::u16) == 4)
      return file.read(at, lesser(length, end - at));
    at += length;
  }
  return {};
}

/// Adds those that fit in `record` bytes, and padding for the rest. One with the name of an earlier
/// field gets `extra_` before it.
inline void add_extra_fields(const InputFile& file, CloudElement& points,
                             std::string_view descriptions, std::uint64_t record) {
  constexpr std::size_t size = 192;
  std::set<std::string> taken;
  for (const CloudField& field : points.fields) taken.insert(field.name);
  for (const PackedField& part : points.packed) taken.insert(part.name);
  std::uint64_t left = record - points.bytes();
  for (; descriptions.size() >= size && left > 0; descriptions.remove_prefix(size)) {
    CloudField field = las_extra_field(file, descriptions);
    if (field.bytes() > left) break;
    if (!taken.insert(field.name).second) field.name.insert(0, "extra_");
    left -= field.bytes();
    points.fields.push_back(field);
  }
  points.fields.push_back({"_", FieldType::u8, left});
}

/// `start` is the start of the file, up to the limit on headers.
inline CloudHeader parse_las_header(InputFile& file, std::string_view start) {
  const auto integer = [&](int offset, FieldType type) {
    if (start.size() < LasHeader::sizes[0]) file.reject("ends within its header; it is cut short");
    return static_cast<std::uint64_t>(lesser(number_at(start, offset, type), 0x1p63));
  };
  const std::uint64_t major = integer(LasHeader::version, FieldType::u8);
  const std::uint64_t minor = integer(LasHeader::version + 1, FieldType::u8);
  const std::uint64_t format = integer(LasHeader::format, FieldType::u8);
  if (format >= 64) {
    file.reject(
        "is compressed LAZ; convert it with 'laszip -i in.laz -o out.las' or "
        "'pdal translate in.laz out.las'");
  }
  if (major != 1 || minor > 5 || format > 10) {
    file.reject("is LAS ", major, ".", minor, " with point format ", format,
                "; save it as 1.2 to 1.5, with format 0 to 10");
  }
  CloudHeader header{.elements = {las_points(static_cast<int>(format))},
                     .bytes = integer(LasHeader::data_start, FieldType::u32),
                     .allows_trailer = true};
  if (header.bytes < LasHeader::sizes[minor] || header.bytes > file.size()) {
    file.reject("has ", file.size(), " bytes and its points at byte ", header.bytes,
                "; it is cut short or damaged");
  }

  CloudElement& points = header.elements[0];
  const std::uint64_t record = integer(LasHeader::record_bytes, FieldType::u16);
  if (record < points.bytes()) {
    file.reject("has points of ", record, " bytes, but format ", format, " takes ", points.bytes(),
                "; it is damaged");
  }
  add_extra_fields(file, points,
                   las_extra_bytes(file, integer(LasHeader::size, FieldType::u16), header.bytes,
                                   integer(LasHeader::variable_records, FieldType::u32)),
                   record);
  points.records = greater(integer(LasHeader::short_count, FieldType::u32),
                           minor >= 4 ? integer(LasHeader::count, FieldType::u64) : 0);
  for (int axis = 0; axis < 3; ++axis) {
    CloudField& field = points.fields[axis];
    const double scale = number_at(start, LasHeader::scales + 8 * axis, FieldType::f64);
    const double offset = number_at(start, LasHeader::offsets + 8 * axis, FieldType::f64);
    if (scale == 0 || !is_finite(scale) || !is_finite(offset)) {
      file.reject("gives ", field.name, " the scale ", scale, " and the offset ", offset,
                  "; it is damaged");
    }
    field.scalings = {{scale, offset}};
  }
  for (const std::uint64_t trailer :
       {minor >= 3 ? integer(LasHeader::waveforms, FieldType::u64) : 0,
        minor >= 4 ? integer(LasHeader::extended_records, FieldType::u64) : 0}) {
    if (trailer >= header.bytes && trailer <= file.size()) {
      header.trailer_bytes = greater(header.trailer_bytes, file.size() - trailer);
    }
  }
  return header;
}

}  // namespace spvox::detail
