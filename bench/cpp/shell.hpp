// The dense surface that stands for generative 3-D models.
#pragma once

#include <cmath>
#include <cstdint>
#include <spvox/compiled.hpp>
#include <vector>

namespace bench {

/// The cells of a cube whose centres lie within 1.25 cells under its inscribed sphere.
inline spvox::Coordinates<3, spvox::Cuda> shell(const spvox::Cuda& gpu, int side) {
  const double radius = side / 2.0;
  std::vector<std::int32_t> indices;
  for (int cell = 0; cell < side * side * side; ++cell) {
    const int z = cell / side / side;
    const int y = cell / side % side;
    const int x = cell % side;
    const double depth = radius - std::hypot(z + 0.5 - radius, y + 0.5 - radius, x + 0.5 - radius);
    if (depth >= 0 && depth <= 1.25) indices.insert(indices.end(), {0, z, y, x});
  }
  return {spvox::Tensor<std::int32_t, 2, spvox::Cuda>(gpu, {std::ssize(indices) / 4, 4}, indices),
          side, 1};
}

}  // namespace bench
