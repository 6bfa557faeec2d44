// The header of a PCD file, the format of the Point Cloud Library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/text_lines.hpp"

namespace spvox::detail {

/// The lines ahead of `DATA`, which may come in any order.
class PcdEntries {
 public:
  void add(const TextLines& line, const std::string& keyword) {
    if (keyword == "fields" || keyword == "columns") {
      names_ = words_of(line);
    } else if (keyword == "type") {
      types_ = words_of(line);
    } else if (keyword == "size") {
      sizes_ = counts_of(line);
    } else if (keyword == "count") {
      counts_ = counts_of(line);
    } else if (keyword == "width") {
      width_ = count_of(line);
    } else if (keyword == "height") {
      height_ = count_of(line);
    } else if (keyword == "points") {
      points_ = count_of(line);
    } else if (keyword != "version" && keyword != "viewpoint") {
      line.reject(excerpt(line.words()[0]), " is no keyword of a PCD header");
    }
  }

  /// Early versions leave out `SIZE`, `TYPE` and `COUNT`, and mean single floats.
  [[nodiscard]] std::vector<CloudField> fields(const InputFile& file) const {
    if (names_.empty()) file.reject("has no FIELDS in its header");
    const auto entry = [&](const char* keyword, const auto& list, std::size_t i,
                           const auto& absent) {
      if (!list.empty() && list.size() != names_.size()) {
        file.reject("has ", names_.size(), " FIELDS but ", list.size(), " values of ", keyword);
      }
      return list.empty() ? absent : list[i];
    };
    std::vector<CloudField> fields;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const std::string kind = entry("TYPE", types_, i, std::string("f"));
      const std::uint64_t size = entry("SIZE", sizes_, i, std::uint64_t{4});
      const std::uint64_t count = entry("COUNT", counts_, i, std::uint64_t{1});
      const auto type = field_type_of(kind + std::to_string(size));
      if (!type) {
        file.reject("gives ", excerpt(names_[i]), " the TYPE ", excerpt(kind), " and SIZE ", size,
                    "; use I or U with 1, 2, 4 or 8, F with 2, 4 or 8, or B with 1");
      }
      if (count > max_record_values) {
        file.reject("has a COUNT of ", count, ", over the limit of ", max_record_values);
      }
      fields.push_back({names_[i], *type, count});
    }
    // A field of COUNT 0 takes no room. But old converters from ROS wrote 0 for every single value.
    const auto x = std::ranges::find(fields, "x", &CloudField::name);
    if (x != fields.end() && x->count == 0) {
      for (CloudField& field : fields) field.count = greater<std::uint64_t>(field.count, 1);
    }
    std::erase_if(fields, [](const CloudField& field) { return field.count == 0; });
    return fields;
  }

  [[nodiscard]] std::uint64_t points(const InputFile& file) const {
    if (!width_) {
      if (!points_) file.reject("has neither POINTS nor WIDTH in its header");
      return *points_;
    }
    const bool overflows = height_ > 0 && *width_ > ~std::uint64_t{0} / height_;
    if (overflows) file.reject("promises ", *width_, " by ", height_, " points, over the limit");
    if (points_ && *points_ != *width_ * height_) {
      file.reject("promises ", *points_, " POINTS but a WIDTH of ", *width_, " and a HEIGHT of ",
                  height_, "; make them agree");
    }
    return *width_ * height_;
  }

 private:
  static std::vector<std::string> words_of(const TextLines& line) {
    std::vector<std::string> words;
    for (std::size_t i = 1; i < line.words().size(); ++i) {
      words.push_back(lower_case(line.words()[i]));
    }
    return words;
  }

  static std::vector<std::uint64_t> counts_of(const TextLines& line) {
    std::vector<std::uint64_t> counts;
    for (std::size_t i = 1; i < line.words().size(); ++i) {
      counts.push_back(line.count(i));
    }
    return counts;
  }

  static std::uint64_t count_of(const TextLines& line) {
    if (line.words().size() != 2) line.reject(line.words()[0], " takes one count");
    return line.count(1);
  }

  std::vector<std::string> names_;
  std::vector<std::string> types_;
  std::vector<std::uint64_t> sizes_;
  std::vector<std::uint64_t> counts_;
  std::optional<std::uint64_t> width_;
  std::uint64_t height_ = 1;
  std::optional<std::uint64_t> points_;
};

/// Starts at the current line and stops on the header's last. None if the text ends first.
inline std::optional<CloudHeader> parse_pcd_header(const InputFile& file, TextLines& lines) {
  PcdEntries entries;
  while (lower_case(lines.words()[0]) != "data") {
    entries.add(lines, lower_case(lines.words()[0]));
    if (!lines.next()) return std::nullopt;
  }
  const std::string data = lines.words().size() == 2 ? lower_case(lines.words()[1]) : "";
  if (data != "ascii" && data != "binary" && data != "binary_compressed") {
    lines.reject("DATA must be ascii, binary or binary_compressed, got ", excerpt(data));
  }
  CloudHeader header{.elements = {{"point", 0, entries.fields(file)}}};
  header.elements[0].records = entries.points(file);
  header.elements[0].packed = colours_in(header.elements[0].fields);
  header.by_field = data == "binary_compressed";
  if (data == "ascii") header.encoding = CloudEncoding::text;
  if (data == "binary_compressed") header.encoding = CloudEncoding::compressed;
  return header;
}

}  // namespace spvox::detail
