// The options that say how to read a scan, and the fitting of its points to a model.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include "command_line.hpp"
#include "library.hpp"

namespace example {

using Points = spvox::Tensor<float, 2, spvox::Cpu>;

inline constexpr const char* scan_usage =
    R"(  --fields NAME,...          the scan's fields to read; default x,y,z and, if it has one, intensity
  --raw-fields NAME,...      the values of each point in a file with no header, or in an array
  --raw-type f32|f64|...     their type in such a file: also f16, or i or u with 8 to 64 bits
  --point-axis 0|1           the axis of an array that counts its points
  --origin X,Y,Z             subtracted from its positions, in double; by default none, or for map
                             coordinates a place amid the points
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
  } else if (name == "--raw-type") {
    reading.raw_type =
        static_cast<spvox::FieldType>(1 + parse_choice(name, value,
                                                       {"i8", "u8", "i16", "u16", "i32", "u32",
                                                        "f32", "f64", "i64", "u64", "f16"}));
  } else if (name == "--point-axis") {
    reading.point_axis = parse_choice(name, value, {"0", "1"});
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

/// As `--origin` takes it.
inline std::string listed_origin(const std::array<double, 3>& origin) {
  std::ostringstream text;
  text << std::setprecision(15) << origin[0] << ',' << origin[1] << ',' << origin[2];
  return text.str();
}

/// Notes what the reader subtracted of its own accord.
inline spvox::io::Cloud read_scan(const std::string& scan,
                                  const spvox::io::ReadPointsOptions& reading,
                                  const spvox::Cpu& cpu, std::vector<std::string>& notes) {
  auto cloud = spvox::io::read_cloud(scan, reading, cpu);
  std::ostringstream note;
  note << std::setprecision(15);
  if (cloud.origin != reading.origin)
    note << "positions count from the origin " << listed_origin(cloud.origin) << ", ";
  for (std::size_t channel = 0; channel < cloud.offsets.size(); ++channel) {
    const double offset = cloud.offsets[channel];
    if (offset != 0 && std::ranges::count(cloud.origin, offset) == 0)
      note << "channel " << channel << " counts from " << offset << ", ";
  }
  if (!note.str().empty()) notes.push_back(note.str() + "so that floats keep the detail");
  return cloud;
}

/// Saved positions and cells count from it.
inline void add_origin(spvox::StateDict& dict, const std::array<double, 3>& origin) {
  if (origin != std::array<double, 3>{}) dict.metadata["origin"] = listed_origin(origin);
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
