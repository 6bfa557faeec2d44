// The class of each point, seen from above with x pointing up.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string>
#include <vector>

#include "library.hpp"
#include "png.hpp"

namespace example {

/// Colour 0 is the background. The others step round the hues by the golden angle.
inline std::string class_palette() {
  std::string palette{10, 10, 24};
  for (int label = 0; label < 255; ++label) {
    for (int channel = 0; channel < 3; ++channel) {
      const double turns = label * std::numbers::phi - channel / 3.0;
      palette += static_cast<char>(std::lround(160 + 95 * std::cos(2 * std::numbers::pi * turns)));
    }
  }
  return palette;
}

inline int best_class(const spvox::SparseTensor<float, 3, spvox::Cpu>& scores, std::int64_t row) {
  const float* first = &scores.features()(row, 0);
  return static_cast<int>(std::max_element(first, first + scores.channels()) - first);
}

/// `scores` has its indices in x, y, z order. Where points share a pixel, the highest shows.
inline Image draw_classes(const spvox::SparseTensor<float, 3, spvox::Cpu>& scores) {
  constexpr int longest_side = 1200;
  const spvox::Extents<3>& shape = scores.shape();
  const int cells_per_pixel = (std::max(shape[0], shape[1]) + longest_side - 1) / longest_side;
  const int height = shape[0] / cells_per_pixel + 1;
  const int width = shape[1] / cells_per_pixel + 1;
  Image image{width, height, class_palette(),
              std::string(static_cast<std::size_t>(width) * height, 0)};
  std::vector<int> highest(image.pixels.size());
  for (std::int64_t row = 0; row < scores.rows(); ++row) {
    const int* cell = &scores.indices()(row, 1);
    const int pixel =
        (height - 1 - cell[0] / cells_per_pixel) * width + width - 1 - cell[1] / cells_per_pixel;
    if (cell[2] < highest[pixel]) continue;
    highest[pixel] = cell[2];
    image.pixels[pixel] = static_cast<char>(1 + best_class(scores, row) % 255);
  }
  return image;
}

}  // namespace example
