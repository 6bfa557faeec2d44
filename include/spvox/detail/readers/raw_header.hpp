// What stands in for the header of a file of bare records.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/detail/readers/cloud_header.hpp"
#include "spvox/detail/readers/text_lines.hpp"
#include "spvox/io/points.hpp"

namespace spvox::detail {

/// The share of the variance of `values` that lies between their columns, if they are laid out in
/// rows of `width`. Fields differ in size, so the true width has the largest share; a width with no
/// factor in common mixes the fields evenly, and has next to none.
inline double share_between_columns(const std::vector<double>& values, std::size_t width) {
  const std::size_t rows = values.size() / width;
  std::vector<double> sums(width);
  double sum = 0;
  double squares = 0;
  for (std::size_t i = 0; i < rows * width; ++i) {
    sums[i % width] += values[i];
    sum += values[i];
    squares += values[i] * values[i];
  }
  if (squares == 0) return 0;
  const double of_mean = sum * sum / static_cast<double>(rows * width);
  double between = -of_mean;
  for (const double column : sums) between += column * column / static_cast<double>(rows);
  return between / greater(squares - of_mean, 1e-9 * squares);
}

inline constexpr std::size_t most_raw_values = 1 << 15;  // that a guess looks at

/// Every second word of some bytes, taken for a float.
struct WordSizes {
  double words = 0;
  double bare = 0;  // with no bit set but the first two: 0 and 2, of either sign
  double tiny = 0;
  double huge = 0;

  WordSizes(std::string_view bytes, std::size_t first) {
    for (std::size_t i = first; i < lesser(bytes.size() / sizeof(float), most_raw_values); i += 2) {
      const double size = std::abs(number_at(bytes, i * sizeof(float), FieldType::f32));
      ++words;
      bare += size == 0 || size == 2 ? 1 : 0;
      tiny += size > 0 && size < 1e-10 ? 1 : 0;
      huge += is_finite(size) && size > 1e10 ? 1 : 0;
    }
  }
};

/// The upper half of a double looks like a float. Its lower half is the end of its fraction, which
/// as a float is far too large as often as far too small, or is bare.
inline FieldType likely_type(const InputFile& file, std::string_view start) {
  const WordSizes lower(start, 0);
  const WordSizes upper(start, 1);
  const bool fits =
      file.size() % sizeof(double) == 0 && upper.tiny + upper.huge <= upper.words / 50;
  if (fits && lesser(lower.tiny, lower.huge) > (lower.words - lower.bare) / 20)
    return FieldType::f64;
  if (lower.words < 32) return FieldType::f32;  // too few to tell
  const double wild = lower.tiny + lower.huge + upper.tiny + upper.huge;
  const bool hollow = fits && lower.bare == lower.words && upper.bare < upper.words / 2;
  if (hollow || wild > 0.4 * (lower.words + upper.words)) {
    file.reject(hollow ? "may hold float64, or float32 of which every second is 0 or 2"
                       : "does not seem to hold float32",
                "; name the type of its values with the option raw_type (--raw-type)");
  }
  return FieldType::f32;
}

/// `assumed`, unless the values at the `start` of a file plainly come in records of another width.
inline std::size_t likely_width(std::string_view start, std::uint64_t file_bytes, FieldType type,
                                std::size_t assumed) {
  const std::size_t size = bytes_of(type);
  constexpr std::size_t widest = 32;
  std::vector<double> sizes(lesser(start.size() / size, most_raw_values));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const double value = number_at(start, i * size, type);
    sizes[i] = is_finite(value) ? std::log1p(std::abs(value)) : 0;
  }
  std::size_t best = assumed;
  double to_beat = 2 * share_between_columns(sizes, assumed);
  for (std::size_t width = 3; width <= widest; ++width) {
    if (file_bytes % (width * size) != 0) continue;
    // Chance gives each column a share of about 1 / n.
    const double chance = greater<std::size_t>(width, 12) / static_cast<double>(sizes.size() + 1);
    const double share = share_between_columns(sizes, width);
    if (share > to_beat + greater(0.02, 10 * chance)) {
      best = width;
      to_beat = 2 * share;
    }
  }
  return best;
}

inline CloudHeader raw_header(const InputFile& file, std::string_view start,
                              const std::string& name, const io::ReadPointsOptions& options) {
  constexpr std::string_view fix =
      "name a point's values with the option raw_fields (--raw-fields)";
  std::vector<std::string> fields = options.raw_fields;
  if (fields.empty() && !name.ends_with(".bin"))
    file.reject("is of no known format; give a PCD, PLY, LAS or .npy file, or a .bin of floats");
  const FieldType type = options.raw_type ? *options.raw_type : likely_type(file, start);
  if (bytes_of(type) == 0)
    fail("io::read_points", "raw_type is no FieldType; give one such as FieldType::f64");
  if (fields.empty()) {
    fields = {"x", "y", "z", "intensity"};
    if (name.ends_with(".pcd.bin")) fields.emplace_back("ring");
    if (const std::size_t width = likely_width(start, file.size(), type, fields.size());
        width != fields.size()) {
      file.reject("seems to have ", width, type == FieldType::f32 ? " floats" : " values",
                  " a point, not ", fields, "; ", fix);
    }
  }
  CloudElement points{"point"};
  for (const std::string& field : fields) points.fields.push_back({lower_case(field), type});
  if (file.size() % points.bytes() != 0) {
    file.reject("has ", file.size(), " bytes, not a whole number of ", points.bytes(),
                "-byte points ", fields, "; it is cut short, or else ", fix);
  }
  points.records = file.size() / points.bytes();
  return {.elements = {points}};
}

}  // namespace spvox::detail
