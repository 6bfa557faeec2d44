// The scan and the backbone's response, seen from above with x pointing up.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "common/library.hpp"
#include "common/png.hpp"
#include "job.hpp"

namespace backbone {

/// Colours 0 to 127 run from dark blue through red to yellow. 128 to 255 are the same, lightened.
inline std::string heat_palette() {
  constexpr float stops[][3] = {{10, 10, 24}, {45, 30, 120}, {190, 50, 100}, {250, 200, 50}};
  std::string palette;
  for (const float white : {0.0F, 0.6F}) {
    for (int level = 0; level < 128; ++level) {
      const int stop = level * 3 / 128;
      const float along = static_cast<float>(level * 3 % 128) / 128;
      for (int channel = 0; channel < 3; ++channel) {
        const float colour = std::lerp(stops[stop][channel], stops[stop + 1][channel], along);
        palette += static_cast<char>(static_cast<int>(std::lerp(colour, 255.0F, white)));
      }
    }
  }
  return palette;
}

/// For each ground cell, 0 if it is inactive, or else the rank of its largest feature vector as
/// a level up to 127. Ranks show the same contrast for weights of any scale.
inline std::vector<char> heat_levels(const HostTensor& output) {
  const int columns = output.shape()[2];
  std::vector<float> energy(static_cast<std::size_t>(output.shape()[1]) * columns, -1);
  for (std::int64_t row = 0; row < output.rows(); ++row) {
    float sum = 0;
    for (int c = 0; c < output.channels(); ++c) {
      sum += output.features()(row, c) * output.features()(row, c);
    }
    float& cell = energy[output.indices()(row, 2) * columns + output.indices()(row, 3)];
    cell = std::max(cell, sum);  // passes over NaN
  }
  std::vector<float> sorted = energy;
  std::erase(sorted, -1.0F);
  std::ranges::sort(sorted);
  std::vector<char> levels(energy.size());
  for (std::size_t i = 0; i < energy.size(); ++i) {
    if (energy[i] < 0) continue;
    const auto rank = std::ranges::lower_bound(sorted, energy[i]) - sorted.begin();
    levels[i] = static_cast<char>(24 + 103 * rank / std::ssize(sorted));
  }
  return levels;
}

inline example::Image draw_heat(const HostTensor& input, const HostTensor& output) {
  constexpr int cells_per_pixel = 2;
  const int width = input.shape()[1] / cells_per_pixel;
  const int height = input.shape()[2] / cells_per_pixel;
  example::Image image{width, height, heat_palette(),
                       std::string(static_cast<std::size_t>(width) * height, 0)};
  const auto pixel = [&](int y, int x) -> char& {
    return image.pixels[(height - 1 - x) * width + (width - 1 - y)];
  };

  const std::vector<char> levels = heat_levels(output);
  const spvox::Extents<3>& coarse = output.shape();
  for (int y = 0; y < width; ++y) {
    for (int x = 0; x < height; ++x) {
      pixel(y, x) = levels[y * coarse[1] / width * coarse[2] + x * coarse[2] / height];
    }
  }
  for (std::int64_t row = 0; row < input.rows(); ++row) {
    pixel(input.indices()(row, 2) / cells_per_pixel, input.indices()(row, 3) / cells_per_pixel) |=
        '\x80';
  }
  return image;
}

}  // namespace backbone
