// What the header of a point cloud says, in terms that suit every format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/detail/kernel/rows.hpp"
#include "spvox/detail/readers/file.hpp"
#include "spvox/detail/readers/lzf.hpp"
#include "spvox/ops/points/point_field.hpp"

namespace spvox::detail {

inline constexpr std::size_t max_cloud_header_bytes = 1 << 20;
inline constexpr std::uint64_t max_record_values = 1 << 20;

/// A stored number stands for `number * scale + offset`.
struct Scaling {
  double scale = 1;
  double offset = 0;
};

struct CloudField {
  std::string name;  // in lower case
  FieldType type = FieldType::f32;
  std::uint64_t count = 1;
  /// For a list, the type of the length that each record puts ahead of it.
  std::optional<FieldType> length_type{};
  /// None, or one for each value.
  std::vector<Scaling> scalings{};
  /// Where the fields of a record may differ in that.
  bool big_endian = false;

  [[nodiscard]] bool is_padding() const { return name == "_"; }

  /// For a list, those of an empty one.
  [[nodiscard]] std::uint64_t bytes() const { return count * bytes_of(length_type.value_or(type)); }
};

/// Some bits of a field that read as a field of their own, such as the red in a packed colour.
struct PackedField {
  std::string name;
  std::size_t field;
  int shift;
  int bits;
};

/// A colour is four bytes of any type, with blue lowest.
inline std::vector<PackedField> colours_in(const std::vector<CloudField>& fields) {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const CloudField& field = fields[i];
    if ((field.name != "rgb" && field.name != "rgba") || field.count != 1 || field.bytes() != 4)
      continue;
    std::vector<PackedField> colours{{"r", i, 16, 8}, {"g", i, 8, 8}, {"b", i, 0, 8}};
    if (field.name == "rgba") colours.push_back({"a", i, 24, 8});
    return colours;
  }
  return {};
}

/// The type that PCD and NumPy both write as a letter and a size, such as `f4`.
inline std::optional<FieldType> field_type_of(std::string_view code) {
  if (code == "b1") return FieldType::u8;
  constexpr std::string_view codes[] = {"i1", "u1", "i2", "u2", "i4", "u4",
                                        "f4", "f8", "i8", "u8", "f2"};
  const auto* const found = std::ranges::find(codes, code);
  if (found == std::end(codes)) return std::nullopt;
  return static_cast<FieldType>(found - codes + 1);
}

/// A table of records. PLY has others beside the points, such as faces.
struct CloudElement {
  std::string name;
  std::uint64_t records = 0;
  std::vector<CloudField> fields{};
  std::vector<PackedField> packed{};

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
  /// Of what follows the records and is none of their business.
  std::uint64_t trailer_bytes = 0;
  /// Whether the data holds one field after another, and not one record after another.
  bool by_field = false;
  /// Whether all fields are read unless the caller chooses some.
  bool reads_all = false;
  /// Whether anything but whole records may follow the last one.
  bool allows_trailer = false;
  /// If it describes only a later part of a file, the points ahead of that.
  std::uint64_t earlier_points = 0;

  [[nodiscard]] const CloudElement& points() const { return elements[point_element]; }
};

inline double number_at(std::string_view bytes, std::uint64_t offset, FieldType type,
                        bool big_endian = false) {
  return load_number(reinterpret_cast<const std::byte*>(bytes.data()) + offset, type, big_endian);
}

/// Refuses a header that promises more than `file` can hold, so memory follows the file's size.
inline void check_promise(const InputFile& file, const CloudHeader& header) {
  const bool text = header.encoding == CloudEncoding::text;
  const bool compressed = header.encoding == CloudEncoding::compressed;
  const std::uint64_t body = file.size() - header.bytes - header.trailer_bytes;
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
