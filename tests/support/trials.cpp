#include "support/trials.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/random.hpp"

namespace test {
namespace {

/// Draws a geometry, and returns a grid that it fits.
std::vector<int> draw_geometry(Random& random, Kind kind, int dimensions, Geometry& geometry) {
  constexpr int widest_kernel[] = {0, 70, 7, 5, 3};
  constexpr int most_slack[] = {0, 200, 20, 7, 3};
  const bool small = kind == Kind::transposed;  // its output is many times its input
  const bool pointwise = random.between(0, 11) == 0;
  std::vector<int> shape;
  for (int axis = 0; axis < dimensions; ++axis) {
    const auto draw = [&](int low, int high) {
      return pointwise ? low : random.between(low, high);
    };
    const int kernel = draw(1, widest_kernel[dimensions]) | int{kind == Kind::submanifold};
    const int stride = draw(1, small && dimensions > 2 ? 2 : 4);
    const int padding = draw(0, small ? 1 : 3);
    const int dilation = draw(1, small ? 2 : 3);
    geometry.kernel.push_back(kernel);
    geometry.stride.push_back(stride);
    geometry.padding.push_back(padding);
    geometry.dilation.push_back(dilation);
    geometry.output_padding.push_back(draw(0, std::max(stride, dilation) - 1));
    int least = std::max(1, (kernel - 1) * dilation + 1 - 2 * padding);
    if (kind == Kind::submanifold || small) least = small ? 1 + 2 * padding : 1;
    shape.push_back(least + random.between(0, most_slack[dimensions]));
  }
  return shape;
}

Weights draw_channels(Random& random, unsigned seed) {
  const int unit = seed / 3 % 2 == 0 ? 1 : 8;
  const auto some = [&](int most) { return unit * random.between(1, (most + unit - 1) / unit); };
  if (seed % 3 == 0) return {some(20), some(40), 1, {}, {}};
  const int groups = seed % 3 == 1 ? random.between(2, 4) : some(40);
  if (seed % 3 == 2) return {groups, groups, groups, {}, {}};
  return {groups * some(10), groups * some(20), groups, {}, {}};
}

DensePairs expected_pairs(const Trial& trial, int& input_rows) {
  input_rows = trial.cells.rows();
  if (trial.kind == Kind::submanifold) return submanifold_pairs(trial.cells, trial.geometry);
  if (trial.kind == Kind::transposed) return transposed_pairs(trial.cells, trial.geometry);
  DensePairs regular = regular_pairs(trial.cells, trial.geometry);
  if (trial.kind != Kind::inverse) return regular;
  input_rows = regular.output.rows();
  return inverse_pairs(regular.output, trial.cells, trial.geometry);
}

}  // namespace

Trial draw_trial(Kind kind, int dimensions, unsigned seed, double (*exact)(double)) {
  Random random(seed);
  const auto values = [&](int count) {
    std::vector<double> drawn(count);
    for (double& value : drawn) value = exact(random.real(-1, 1) / 3.0);
    return drawn;
  };
  Trial trial{};
  trial.kind = kind;
  const std::vector<int> shape = draw_geometry(random, kind, dimensions, trial.geometry);
  const int batch_size = random.between(1, 3);
  const int cells = std::reduce(shape.begin(), shape.end(), batch_size, std::multiplies{});
  const int most_rows = kind == Kind::submanifold ? 150 : 40;
  trial.cells = random.cells(shape, batch_size, random.between(1, std::min(cells, most_rows)));

  int input_rows = 0;
  trial.expected_pairs = expected_pairs(trial, input_rows);
  Weights& weights = trial.weights = draw_channels(random, seed);
  trial.features = values(input_rows * weights.in_channels);
  if (kind == Kind::max_pool || kind == Kind::avg_pool) {
    trial.expected =
        pooled(trial.expected_pairs, trial.features, weights.in_channels, kind == Kind::max_pool);
    trial.output_gradient = values(static_cast<int>(trial.expected.size()));
    trial.expected_gradients =
        pooled_back(trial.expected_pairs, trial.features, weights.in_channels,
                    kind == Kind::max_pool, trial.output_gradient);
    if (kind == Kind::max_pool) return trial;
    std::vector<double> sizes = trial.output_gradient;
    for (double& size : sizes) size = std::abs(size);
    trial.rounded_shares =
        pooled_back(trial.expected_pairs, trial.features, weights.in_channels, false, sizes).input;
    return trial;
  }
  weights.weight = values(weights.out_channels * trial.expected_pairs.taps * weights.in_channels /
                          weights.groups);
  weights.bias = values(random.between(0, 1) * weights.out_channels);
  trial.expected = convolved(trial.expected_pairs, trial.features, weights);
  trial.output_gradient = values(static_cast<int>(trial.expected.size()));
  trial.expected_gradients =
      convolved_back(trial.expected_pairs, trial.features, weights, trial.output_gradient);
  return trial;
}

}  // namespace test
