// What stands in for the header of a file of bare float records.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spvox/io/cloud_header.hpp"
#include "spvox/io/text_lines.hpp"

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

/// `assumed`, unless the floats at the `start` of a file plainly come in records of another width.
inline std::size_t likely_width(std::string_view start, std::uint64_t file_bytes,
                                std::size_t assumed) {
  constexpr std::size_t most_values = 1 << 15;
  constexpr std::size_t widest = 12;
  std::vector<double> sizes(lesser(start.size() / sizeof(float), most_values));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const double value = number_at(start, i * sizeof(float), FieldType::f32);
    sizes[i] = is_finite(value) ? std::log1p(std::abs(value)) : 0;
  }
  // Chance gives each column a share of about 1 / n.
  const double chance = widest / static_cast<double>(sizes.size() + 1);
  std::size_t best = assumed;
  double to_beat = greater(0.02, 10 * chance) + 2 * share_between_columns(sizes, assumed);
  for (std::size_t width = 3; width <= widest; ++width) {
    if (file_bytes % (width * sizeof(float)) != 0) continue;
    if (const double share = share_between_columns(sizes, width); share > to_beat) {
      best = width;
      to_beat = 2 * share;
    }
  }
  return best;
}

inline CloudHeader raw_header(const InputFile& file, std::string_view start,
                              const std::string& name, std::vector<std::string> fields) {
  constexpr std::string_view fix =
      "name a point's floats with the option raw_fields (--raw-fields)";
  if (fields.empty()) {
    if (!name.ends_with(".bin")) {
      file.reject("is of no known format; give a PCD, PLY, LAS or .npy file, or a .bin of floats");
    }
    fields = {"x", "y", "z", "intensity"};
    if (name.ends_with(".pcd.bin")) fields.emplace_back("ring");
    if (const std::size_t width = likely_width(start, file.size(), fields.size());
        width != fields.size()) {
      file.reject("seems to have ", width, " floats a point, not ", fields, "; ", fix);
    }
  }
  CloudElement points{"point"};
  for (const std::string& field : fields) points.fields.push_back({lower_case(field)});
  if (file.size() % points.bytes() != 0) {
    file.reject("has ", file.size(), " bytes, not a whole number of ", points.bytes(),
                "-byte points ", fields, "; it is cut short, or else ", fix);
  }
  points.records = file.size() / points.bytes();
  return {.elements = {points}};
}

}  // namespace spvox::detail
