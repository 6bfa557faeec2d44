// The header of a NumPy array file.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/npy_literal.hpp"
#include "spvox/detail/readers/text_lines.hpp"
#include "spvox/io/points.hpp"

namespace spvox::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::uint64_t max_npy_columns = 4096;

/// That which `digits` start with. Python 2 wrote 3L.
inline std::optional<std::uint64_t> leading_number(std::string_view digits) {
  std::uint64_t number = 0;
  const char* const first = digits.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  if (std::from_chars(first, first + digits.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

inline std::vector<std::uint64_t> npy_shape(const InputFile& file, const NpyLiteral& tuple) {
  std::vector<std::uint64_t> shape;
  for (const NpyLiteral& member : tuple.members) {
    if (const auto extent = leading_number(member.text)) shape.push_back(*extent);
  }
  if (!tuple.is_list || shape.size() != tuple.members.size() || shape.size() > 64)
    file.reject("has no valid shape in its header; it is damaged");
  return shape;
}

/// It stops growing far above every limit.
inline std::uint64_t npy_count(const std::vector<std::uint64_t>& shape) {
  double count = 1;
  for (const std::uint64_t extent : shape)
    count = lesser(count * static_cast<double>(extent), 0x1p50);
  return static_cast<std::uint64_t>(count);
}

/// A field of a type such as `<f4`. Times are their integers, and what is no number is padding.
inline CloudField npy_field(const InputFile& file, std::string name, std::string_view code) {
  if (code.size() > 2) {
    const std::string_view kind = code[1] == 'M' || code[1] == 'm' ? "i8" : code.substr(1);
    if (const auto type = field_type_of(kind))
      return {.name = std::move(name), .type = *type, .big_endian = code[0] == '>'};
    if (const auto size = leading_number(code.substr(2)); size && *size <= max_record_values)
      return {"_", FieldType::u8, *size * (code[1] == 'U' ? 4 : 1)};
  }
  file.reject("has the type ", excerpt(code), "; save an array of numbers");
}

/// Those of a structured type, which is a list of (name, type) and (name, type, shape). A nested
/// field is called `outer.inner`.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the literal
inline void add_npy_fields(const InputFile& file, const NpyLiteral& type, const std::string& prefix,
                           std::vector<CloudField>& fields) {
  for (const NpyLiteral& entry : type.members) {
    const auto& parts = entry.members;
    if (parts.size() < 2) file.reject("has no valid descr in its header; it is damaged");
    const NpyLiteral& titled = parts[0].members.empty() ? parts[0] : parts[0].members.back();
    const std::string name = prefix + lower_case(titled.text);
    const std::uint64_t count = parts.size() > 2 ? npy_count(npy_shape(file, parts[2])) : 1;
    if (parts[1].is_list ? count != 1 || name.size() > 256 : count > max_record_values)
      file.reject("has an array of records, or too much, in its field ", excerpt(name),
                  "; save its parts as fields");
    if (parts[1].is_list) {
      add_npy_fields(file, parts[1], name + ".", fields);
    } else {
      fields.push_back(npy_field(file, name, parts[1].text));
      fields.back().count *= count;
    }
  }
}

/// That of a matrix which counts its points.
inline int npy_point_axis(const InputFile& file, const std::vector<std::uint64_t>& shape,
                          const io::ReadPointsOptions& options) {
  if (options.point_axis) {
    if (*options.point_axis == 0 || *options.point_axis == 1) return *options.point_axis;
    fail("io::read_points", "point_axis must be 0 or 1, got ", *options.point_axis);
  }
  constexpr std::uint64_t usual_columns = 16;
  const bool named = options.raw_fields.size() == shape[1];
  if (!named && shape[0] >= 3 && shape[1] > greater(shape[0], usual_columns)) {
    file.reject("has the shape ", shape, ", which may be [points, columns] or [columns, points]; ",
                "give the option point_axis (--point-axis), 0 or 1");
  }
  return 0;
}

/// Unless the options name them, the columns are x, y, z and, if there are four, intensity. More
/// than four are known by their numbers.
inline CloudHeader npy_matrix(const InputFile& file, const NpyLiteral& array,
                              const io::ReadPointsOptions& options) {
  const std::string_view code = array.at(file, "descr").text;
  CloudField column = npy_field(file, "x", code);
  if (column.is_padding())
    file.reject("has the type ", excerpt(code), "; save an array of float32 or float64");
  const auto given = npy_shape(file, array.at(file, "shape"));
  auto shape = given;
  while (shape.size() > 2 && shape[0] == 1) shape.erase(shape.begin());
  const int axis = shape.size() == 2 ? npy_point_axis(file, shape, options) : 0;
  const std::uint64_t columns = shape.size() == 2 ? shape[1 - axis] : 0;
  if (columns < 3 || columns > max_npy_columns) {
    file.reject("has the shape ", given, "; save it as [points, columns], with 3 to ",
                max_npy_columns, " columns");
  }
  const std::vector<std::string>& names = options.raw_fields;
  if (!names.empty() && names.size() != columns)
    file.reject("has ", columns, " columns but raw_fields names ", names.size(), "; name each");
  CloudElement points{"point", shape[axis]};
  for (std::size_t i = 0; i < columns; ++i) {
    const std::string usual = i < 3          ? std::string(1, "xyz"[i])
                              : columns == 4 ? "intensity"
                                             : std::to_string(i);
    column.name = names.empty() ? usual : lower_case(names[i]);
    points.fields.push_back(column);
  }
  const bool fortran = array.at(file, "fortran_order").text == "True";
  return {.elements = {points}, .by_field = fortran != (axis == 1), .reads_all = true};
}

/// A structured array of any shape, with a point in each element.
inline CloudHeader npy_records(const InputFile& file, const NpyLiteral& array,
                               const io::ReadPointsOptions& options) {
  if (!options.raw_fields.empty()) file.reject("names its fields itself; leave out raw_fields");
  CloudElement points{"point", npy_count(npy_shape(file, array.at(file, "shape")))};
  add_npy_fields(file, array.at(file, "descr"), "", points.fields);
  points.packed = colours_in(points.fields);
  return {.elements = {points}};
}

/// `start` is the start of the file, up to the limit on headers.
inline CloudHeader parse_npy_header(const InputFile& file, std::string_view start,
                                    const io::ReadPointsOptions& options) {
  // Two bytes of version follow the magic, and then the length of the dict.
  constexpr std::size_t length_at = npy_magic.size() + 2;
  if (start.size() < length_at + 4) file.reject("ends within its header; it is cut short");
  const FieldType length_type = start[npy_magic.size()] == 1 ? FieldType::u16 : FieldType::u32;
  const std::size_t dict_at = length_at + bytes_of(length_type);
  const auto length = static_cast<std::uint64_t>(number_at(start, length_at, length_type));
  if (dict_at + length > file.size()) file.reject("ends within its header; it is cut short");
  if (dict_at + length > start.size())
    file.reject("has a header over the limit of ", max_cloud_header_bytes, " bytes");

  std::string_view dict = start.substr(dict_at, length);
  const NpyLiteral array = NpyLiteral::take(file, dict);
  CloudHeader header =
      (array.at(file, "descr").is_list ? npy_records : npy_matrix)(file, array, options);
  header.bytes = dict_at + length;
  check_promise(file, header);
  if (header.bytes + header.points().records * header.points().bytes() != file.size()) {
    file.reject("has more data than its shape ", excerpt(array.at(file, "shape").text),
                "; save one array in a file");
  }
  return header;
}

}  // namespace spvox::detail
