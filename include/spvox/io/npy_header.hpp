// The header of a NumPy array file.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/io/cloud_header.hpp"
#include "spvox/io/text_lines.hpp"

namespace spvox::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::uint64_t max_npy_columns = 4096;

/// The Python dict that describes the array.
class NpyDescription {
 public:
  NpyDescription(const InputFile& file, std::string_view dict) : file_(file), dict_(dict) {}

  /// Such as `<f4`.
  [[nodiscard]] std::string_view type() const {
    const std::string_view value = after("descr");
    if (value.starts_with('[')) return value.substr(0, value.find(']') + 1);
    return value.substr(1, value.find(value.front(), 1) - 1);
  }

  [[nodiscard]] bool fortran_order() const { return after("fortran_order").starts_with("True"); }

  [[nodiscard]] std::vector<std::uint64_t> shape() const {
    const std::string_view tuple = after("shape");
    std::vector<std::uint64_t> shape;
    for (std::size_t at = 0;;) {
      at = tuple.find_first_not_of("(, L", at);  // Python 2 wrote 3L
      if (at != std::string_view::npos && tuple[at] == ')') return shape;
      if (at == std::string_view::npos || shape.size() == 64) reject("shape");
      const auto [stop, error] =
          std::from_chars(&tuple[at], tuple.data() + tuple.size(), shape.emplace_back());
      if (error != std::errc{}) reject("shape");
      at = static_cast<std::size_t>(stop - tuple.data());
    }
  }

 private:
  /// The text from the value of `key` on.
  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::size_t colon = dict_.find(':', dict_.find(key));
    if (colon == std::string_view::npos) reject(key);
    const std::size_t value = dict_.find_first_not_of(' ', colon + 1);
    if (value == std::string_view::npos) reject(key);
    return dict_.substr(value);
  }

  [[noreturn]] void reject(std::string_view key) const {
    file_.reject("has no valid ", key, " in its header; it is damaged");
  }

  const InputFile& file_;
  std::string_view dict_;
};

/// Unless `names` says otherwise, the columns are x, y, z and, if there are four, intensity. More
/// than four are known by their numbers.
inline CloudElement npy_points(const InputFile& file, const std::vector<std::uint64_t>& shape,
                               FieldType type, const std::vector<std::string>& names) {
  const bool transposed = shape.size() == 2 && shape[0] >= 3 && shape[0] <= 8 && shape[1] > 64;
  if (shape.size() != 2 || shape[1] < 3 || shape[1] > max_npy_columns || transposed) {
    file.reject("has the shape ", shape, "; save it as [points, columns], with 3 to ",
                max_npy_columns, " columns");
  }
  if (!names.empty() && names.size() != shape[1]) {
    file.reject("has ", shape[1], " columns but raw_fields names ", names.size(), "; name each");
  }
  CloudElement points{"point", shape[0]};
  for (std::size_t i = 0; i < shape[1]; ++i) {
    const std::string usual = i < 3           ? std::string(1, "xyz"[i])
                              : shape[1] == 4 ? "intensity"
                                              : std::to_string(i);
    points.fields.push_back({names.empty() ? usual : lower_case(names[i]), type});
  }
  return points;
}

/// `start` is the start of the file, up to the limit on headers.
inline CloudHeader parse_npy_header(const InputFile& file, std::string_view start,
                                    const std::vector<std::string>& names) {
  // Two bytes of version follow the magic, and then the length of the dict.
  constexpr std::size_t length_at = npy_magic.size() + 2;
  if (start.size() < length_at + 4) file.reject("ends within its header; it is cut short");
  const FieldType length_type = start[npy_magic.size()] == 1 ? FieldType::u16 : FieldType::u32;
  const std::size_t dict_at = length_at + bytes_of(length_type);
  const auto length = static_cast<std::uint64_t>(number_at(start, length_at, length_type));
  if (dict_at + length > file.size()) file.reject("ends within its header; it is cut short");
  if (dict_at + length > start.size())
    file.reject("has a header over the limit of ", max_cloud_header_bytes, " bytes");

  const NpyDescription array(file, start.substr(dict_at, length));
  const std::string_view code = array.type();
  const auto type = code.empty() ? std::nullopt : field_type_of(code.substr(1));
  if (!type)
    file.reject("has the type ", excerpt(code), "; save a plain array of float32 or float64");
  CloudHeader header{
      .encoding = code[0] == '>' ? CloudEncoding::big_endian : CloudEncoding::little_endian,
      .elements = {npy_points(file, array.shape(), *type, names)},
      .bytes = dict_at + length,
      .by_field = array.fortran_order(),
      .reads_all = true};
  check_promise(file, header);
  if (header.bytes + header.points().records * header.points().bytes() != file.size()) {
    file.reject("has more data than its shape ", array.shape(), "; save one array in a file");
  }
  return header;
}

}  // namespace spvox::detail
