// The options that say how to read a scan, and the fitting of its points to a model.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "command_line.hpp"
#include "library.hpp"

namespace example {

using Points = spvox::Tensor<float, 2, spvox::Cpu>;

inline constexpr const char* scan_usage =
    R"(  --fields NAME,...          the scan's fields to read; default x,y,z and, if it has one, intensity
  --raw-fields NAME,...      the floats of each point in a file with no header, or in an array
  --origin X,Y,Z             subtracted from its positions, in double
)";

/// `form` shows the numbers, as in `X,Y,Z`.
template <class Real, std::size_t Count>
std::array<Real, Count> parse_reals(const std::string& name, const std::string& value,
                                    const std::string& form) {
  const auto parts = parse_list(value);
  if (parts.size() != Count) reject(name + " must be " + form + ", got '" + value + "'");
  std::array<Real, Count> numbers{};
  for (std::size_t i = 0; i < Count; ++i)
    numbers[i] = static_cast<Real>(parse_real(name, parts[i]));
  return numbers;
}

/// False if `name` is none of those options.
inline bool parse_scan_option(spvox::io::ReadPointsOptions& reading, const std::string& name,
                              const std::string& value) {
  if (name == "--fields") {
    reading.fields = parse_list(value);
    if (reading.fields.size() < 3)
      reject(name + " must be three names or more, such as x,y,z,intensity, got '" + value + "'");
  } else if (name == "--raw-fields") {
    reading.raw_fields = parse_list(value);
  } else if (name == "--origin") {
    reading.origin = parse_reals<double, 3>(name, value, "X,Y,Z");
  } else {
    return false;
  }
  return true;
}

/// For a command line that names no scan.
inline void reject_scan_options(const CommandLine& line) {
  for (const auto& [name, value] : line.options) {
    if (spvox::io::ReadPointsOptions unused; parse_scan_option(unused, name, value))
      reject(name + " needs a SCAN");
  }
}

inline std::string fields_of(const std::string& scan, const spvox::io::ReadPointsOptions& reading) {
  if (scan.empty()) return "x,y,z,intensity";
  std::string list;
  for (const std::string& name : spvox::io::read_point_fields(scan, reading))
    list += (list.empty() ? "" : ",") + name;
  const bool guessed = scan.ends_with(".bin") && reading.raw_fields.empty();
  return guessed ? list + " (assumed from the file's name; see --raw-fields)" : list;
}

/// Cuts channels off the end, or adds zeros there, and notes that.
inline Points fit_channels(const Points& points, std::int64_t channels,
                           std::vector<std::string>& notes) {
  const std::int64_t held = points.extent(1);
  if (held == channels) return points;
  notes.push_back("the scan has " + std::to_string(held) +
                  " values for each point and the model takes " + std::to_string(channels) +
                  (held < channels ? ", so zeros fill the rest" : ", so the rest are unused"));
  auto fitted = Points::zeros(points.device(), {points.extent(0), channels});
  for (std::int64_t i = 0; i < fitted.extent(0); ++i)
    std::copy_n(&points(i, 0), std::min(held, channels), &fitted(i, 0));
  return fitted;
}

}  // namespace example
