// Reads a scan, and fits its points to a model.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include "device_name.hpp"
#include "library.hpp"

namespace example {

using Points = spvox::Tensor<float, 2, spvox::Cpu>;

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
