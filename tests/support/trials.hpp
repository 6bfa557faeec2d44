// Seeded trials of the layers with a window, and what the dense reference expects of them.
#pragma once

#include <cstdint>
#include <vector>

#include "support/dense_reference.hpp"

namespace test {

enum class Kind : std::uint8_t { submanifold, regular, transposed, inverse, max_pool, avg_pool };

struct Trial {
  Kind kind;
  Geometry geometry;
  /// For an inverse convolution, the target. The input is then what a regular one makes of it.
  Cells cells;
  std::vector<double> features;
  Weights weights;
  DensePairs expected_pairs;
  std::vector<double> expected;
  std::vector<double> output_gradient;
  DenseGradients expected_gradients;
  /// Average pooling rounds each window's share of a gradient. This is their size at each input.
  std::vector<double> rounded_shares;
};

/// `exact` rounds to the feature type. Seeds cycle through one group, several, and one for each
/// channel, and through channel counts that do and do not fill whole vectors.
Trial draw_trial(Kind kind, int dimensions, unsigned seed, double (*exact)(double));

}  // namespace test
