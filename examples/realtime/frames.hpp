// Stands in for a LiDAR driver.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/library.hpp"
#include "common/street_scene.hpp"

namespace realtime {

/// A record as a driver might publish it, with fields that the model does not use.
struct Point {
  float x, y, z;
  std::uint32_t nanoseconds;
  std::uint16_t ring;
  std::uint8_t intensity;
};

inline spvox::PointLayout point_layout() {
  return {.point_step = sizeof(Point),
          .fields = {{offsetof(Point, x)},
                     {offsetof(Point, y)},
                     {offsetof(Point, z)},
                     {offsetof(Point, intensity), spvox::FieldType::u8, 0, 1.0 / 255}}};
}

using Frame = std::vector<Point>;

/// Narrow sectors of the street scene. The third is empty, as when a sensor is covered.
inline std::vector<Frame> built_in_frames() {
  const auto scan = example::StreetScene{}.scan(spvox::Cpu{1});
  std::vector<Frame> frames;
  float from = -0.5F;
  for (const float radians : {0.08F, 0.02F, 0.0F, 0.16F, 0.05F}) {
    Frame& frame = frames.emplace_back();
    for (std::int64_t i = 0; i < scan.extent(0); ++i) {
      const float azimuth = std::atan2(scan(i, 1), scan(i, 0));
      if (azimuth < from || azimuth >= from + radians) continue;
      frame.push_back(
          {scan(i, 0), scan(i, 1), scan(i, 2), 0, 0, static_cast<std::uint8_t>(255 * scan(i, 3))});
    }
    from += 0.2F;
  }
  return frames;
}

}  // namespace realtime
