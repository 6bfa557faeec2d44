// The points and the boxes, seen from above with x pointing up.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "common/class_picture.hpp"
#include "run.hpp"

namespace detect {

/// Each box has its class's colour, and a line from its middle along its heading.
inline example::Image draw_boxes(const example::Points& points, const Result& result) {
  constexpr int side = 1200;
  constexpr float metres = 120;
  constexpr char grey = -1;
  example::Image image{side, side, example::class_palette(), std::string(side * side, 0)};
  image.palette.replace(3 * 255, 3, 3, 110);
  const auto plot = [&](float x, float y, char colour) {
    const float row = side * (0.5F - x / metres);
    const float column = side * (0.5F - y / metres);
    if (row >= 0 && row < side && column >= 0 && column < side)
      image.pixels[static_cast<int>(row) * side + static_cast<int>(column)] = colour;
  };
  for (std::int64_t i = 0; i < points.extent(0); ++i) plot(points(i, 0), points(i, 1), grey);

  constexpr int steps = side / 2;
  for (std::int64_t i = 0; i < result.boxes.extent(0); ++i) {
    const float* box = &result.boxes(i, 0);
    const auto plot_in_box = [&](float along, float across) {  // in halves of its sides
      const float u = along * box[3] / 2;
      const float v = across * box[4] / 2;
      plot(box[0] + u * std::cos(box[6]) - v * std::sin(box[6]),
           box[1] + u * std::sin(box[6]) + v * std::cos(box[6]),
           static_cast<char>(result.labels(i)));
    };
    for (int step = -steps; step <= steps; ++step) {
      const float t = static_cast<float>(step) / steps;
      for (const float edge : {-1.0F, 1.0F}) {
        plot_in_box(t, edge);
        plot_in_box(edge, t);
      }
      plot_in_box(std::max(t, 0.0F), 0);
    }
  }
  return image;
}

}  // namespace detect
