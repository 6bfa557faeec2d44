// What the header of a point cloud says, in terms that suit every format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/io/file.hpp"
#include "spvox/io/lzf.hpp"
#include "spvox/kernel/rows.hpp"
#include "spvox/points/point_field.hpp"

namespace spvox::detail {

inline constexpr std::size_t max_cloud_header_bytes = 1 << 20;
inline constexpr std::uint64_t max_record_values = 1 << 20;

struct CloudField {
  std::string name;  // in lower case
  FieldType type = FieldType::f32;
  std::uint64_t count = 1;
  /// For a list, the type of the length that each record puts ahead of it.
  std::optional<FieldType> length_type{};

  [[nodiscard]] bool is_padding() const { return name == "_"; }

  /// For a list, those of an empty one.
  [[nodiscard]] std::uint64_t bytes() const { return count * bytes_of(length_type.value_or(type)); }
};

/// A table of records. PLY has others beside the points, such as faces.
struct CloudElement {
  std::string name;
  std::uint64_t records = 0;
  std::vector<CloudField> fields{};

  [[nodiscard]] bool has_lists() const {
    return std::ranges::any_of(fields, [](const CloudField& f) { return !!f.length_type; });
  }

  /// The least that a record takes.
  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const CloudField& field : fields) sum += field.bytes();
    return sum;
  }

  [[nodiscard]] std::uint64_t values() const {
    std::uint64_t sum = 0;
    for (const CloudField& field : fields) sum += field.count;
    return sum;
  }

  /// Some writers declare padding and then leave it out.
  [[nodiscard]] CloudElement without_padding() const {
    CloudElement element = *this;
    std::erase_if(element.fields, [](const CloudField& field) { return field.is_padding(); });
    return element;
  }
};

enum class CloudEncoding : std::uint8_t { text, little_endian, big_endian, compressed };

struct CloudHeader {
  CloudEncoding encoding = CloudEncoding::little_endian;
  std::vector<CloudElement> elements{};
  std::size_t point_element = 0;
  std::uint64_t bytes = 0;
  std::int64_t lines = 0;

  [[nodiscard]] const CloudElement& points() const { return elements[point_element]; }
};

/// Refuses a header that promises more than `file` can hold, so memory follows the file's size.
inline void check_promise(const InputFile& file, const CloudHeader& header) {
  const bool text = header.encoding == CloudEncoding::text;
  const bool compressed = header.encoding == CloudEncoding::compressed;
  const std::uint64_t body = file.size() - header.bytes;
  // In a text each value but the last is followed by a separator.
  std::uint64_t left = compressed ? body * lzf_best_ratio : body + text;
  for (const CloudElement& element : header.elements) {
    if (element.values() > max_record_values) {
      file.reject("has ", element.values(), " values in a record, over the limit of ",
                  max_record_values);
    }
    const CloudElement stored = text || compressed ? element.without_padding() : element;
    const std::uint64_t least = text ? 2 * stored.values() : stored.bytes();
    if (least > 0 && element.records > left / least) {
      file.reject("promises ", element.records, " ", element.name, " records but has only ", body,
                  " bytes of data; it is cut short, or its header is wrong");
    }
    left -= element.records * least;
  }
  if (header.points().records > max_rows) {
    file.reject("has ", header.points().records, " points, over the limit of ", max_rows,
                "; split it");
  }
}

}  // namespace spvox::detail
