// The header of an uncompressed LAS file, versions 1.0 to 1.4 of the ASPRS format.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/io/cloud_header.hpp"

namespace spvox::detail {

inline constexpr std::string_view las_magic = "LASF";

/// Where the values that matter here lie in the header.
struct LasHeader {
  static constexpr int version = 24;            // u8 major, u8 minor
  static constexpr int data_start = 96;         // u32
  static constexpr int format = 104;            // u8; LAZ sets one of its two high bits
  static constexpr int record_bytes = 105;      // u16
  static constexpr int short_count = 107;       // u32
  static constexpr int scales = 131;            // 3 f64
  static constexpr int offsets = 155;           // 3 f64
  static constexpr int waveforms = 227;         // u64, from 1.3
  static constexpr int extended_records = 235;  // u64, from 1.4
  static constexpr int count = 247;             // u64, from 1.4
  /// By minor version.
  static constexpr unsigned sizes[] = {227, 227, 227, 235, 375};
};

/// The fields of a point format, under the names that laspy gives them. Waveform packets and extra
/// bytes come after them.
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
  if (format < 6) {
    points.packed = {
        {"return_number", 4, 0, 3}, {"number_of_returns", 4, 3, 3}, {"classification", 5, 0, 5}};
    add({{"scan_angle_rank", Type::i8}, {"user_data", Type::u8}});
  } else {
    points.packed = {{"return_number", 4, 0, 4}, {"number_of_returns", 4, 4, 4}};
    add({{"classification", Type::u8}, {"user_data", Type::u8}, {"scan_angle", Type::i16}});
  }
  add({{"point_source_id", Type::u16}});
  if (format != 0 && format != 2) add({{"gps_time", Type::f64}});
  const bool infrared = format == 8 || format == 10;
  if (infrared || format == 2 || format == 3 || format == 5 || format == 7) {
    add({{"red", Type::u16}, {"green", Type::u16}, {"blue", Type::u16}});
  }
  if (infrared) add({{"nir", Type::u16}});
  return points;
}

/// `start` is the start of the file, up to the limit on headers.
inline CloudHeader parse_las_header(const InputFile& file, std::string_view start) {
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
  if (major != 1 || minor > 4 || format > 10) {
    file.reject("is LAS ", major, ".", minor, " with point format ", format,
                "; save it as 1.2 to 1.4, with format 0 to 10");
  }
  CloudHeader header{.elements = {las_points(static_cast<int>(format))},
                     .bytes = integer(LasHeader::data_start, FieldType::u32)};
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
  points.fields.push_back({"_", FieldType::u8, record - points.bytes()});
  points.records = greater(integer(LasHeader::short_count, FieldType::u32),
                           minor == 4 ? integer(LasHeader::count, FieldType::u64) : 0);
  for (int axis = 0; axis < 3; ++axis) {
    CloudField& field = points.fields[axis];
    field.scale = number_at(start, LasHeader::scales + 8 * axis, FieldType::f64);
    field.offset = number_at(start, LasHeader::offsets + 8 * axis, FieldType::f64);
    if (field.scale == 0 || !is_finite(field.scale) || !is_finite(field.offset)) {
      file.reject("gives ", field.name, " the scale ", field.scale, " and the offset ",
                  field.offset, "; it is damaged");
    }
  }
  for (const std::uint64_t trailer :
       {minor >= 3 ? integer(LasHeader::waveforms, FieldType::u64) : 0,
        minor == 4 ? integer(LasHeader::extended_records, FieldType::u64) : 0}) {
    if (trailer >= header.bytes && trailer <= file.size()) {
      header.trailer_bytes = greater(header.trailer_bytes, file.size() - trailer);
    }
  }
  return header;
}

}  // namespace spvox::detail
