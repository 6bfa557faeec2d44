// The header of a PLY file. Its points are the element `vertex`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/text_lines.hpp"

namespace spvox::detail {

inline FieldType ply_type(const TextLines& line, std::size_t word) {
  constexpr const char* names[][2] = {
      {"char", "int8"},   {"uchar", "uint8"},  {"short", "int16"},   {"ushort", "uint16"},
      {"int", "int32"},   {"uint", "uint32"},  {"float", "float32"}, {"double", "float64"},
      {"int64", "int64"}, {"uint64", "uint64"}};
  const std::string name = lower_case(line.words()[word]);
  for (int i = 0; i < std::ssize(names); ++i) {
    if (name == names[i][0] || name == names[i][1]) return static_cast<FieldType>(i + 1);
  }
  line.reject(excerpt(name), " is no PLY type, such as uchar, int, float or double");
}

inline CloudField ply_property(const TextLines& line) {
  const auto& words = line.words();
  if (words.size() == 3) return {lower_case(words[2]), ply_type(line, 1)};
  if (words.size() != 5 || lower_case(words[1]) != "list") {
    line.reject("a property is 'property TYPE NAME' or 'property list TYPE TYPE NAME'");
  }
  const FieldType length = ply_type(line, 2);
  if (length == FieldType::f32 || length == FieldType::f64) {
    line.reject("the length of a list must have an integer type");
  }
  return {lower_case(words[4]), ply_type(line, 3), 1, length};
}

inline CloudEncoding ply_encoding(const TextLines& line) {
  const std::string name = line.words().size() > 1 ? lower_case(line.words()[1]) : "";
  if (name == "ascii") return CloudEncoding::text;
  if (name == "binary_little_endian") return CloudEncoding::little_endian;
  if (name == "binary_big_endian") return CloudEncoding::big_endian;
  line.reject("the format must be ascii, binary_little_endian or binary_big_endian, got ",
              excerpt(name));
}

/// Starts at the current line and stops on the header's last. None if the text ends first.
inline std::optional<CloudHeader> parse_ply_header(const InputFile& file, TextLines& lines) {
  if (lower_case(lines.words()[0]) != "ply") {
    lines.reject("a PLY file starts with 'ply', got ", excerpt(lines.words()[0]));
  }
  std::optional<CloudEncoding> encoding;
  std::vector<CloudElement> elements;
  while (lines.next()) {
    const std::string keyword = lower_case(lines.words()[0]);
    if (keyword == "format") {
      encoding = ply_encoding(lines);
    } else if (keyword == "element") {
      if (lines.words().size() != 3) lines.reject("an element is 'element NAME COUNT'");
      elements.push_back({printable(lower_case(lines.words()[1])), lines.count(2)});
    } else if (keyword == "property") {
      if (elements.empty()) lines.reject("a property must follow an element");
      elements.back().fields.push_back(ply_property(lines));
    } else if (keyword == "end_header") {
      if (!encoding) file.reject("has no format in its header");
      const auto vertices = std::ranges::find(elements, "vertex", &CloudElement::name);
      if (vertices == elements.end()) file.reject("has no element 'vertex', so it holds no points");
      return CloudHeader{*encoding, elements,
                         static_cast<std::size_t>(vertices - elements.begin())};
    } else if (keyword != "comment" && keyword != "obj_info") {
      lines.reject(excerpt(lines.words()[0]), " is no keyword of a PLY header");
    }
  }
  return std::nullopt;
}

}  // namespace spvox::detail
