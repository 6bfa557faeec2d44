#include "support/dense_reference.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace test {
namespace {

using Cell = std::span<const int>;

/// Every cell of a batch of grids, last axis fastest.
Cells all_cells(const std::vector<int>& shape, int batch_size) {
  Cells cells{shape, batch_size};
  for (std::vector<int> cell(1 + shape.size()); cell[0] < batch_size;) {
    cells.indices.insert(cells.indices.end(), cell.begin(), cell.end());
    std::size_t column = shape.size();
    while (++cell[column] == (column == 0 ? -1 : shape[column - 1])) cell[column--] = 0;
  }
  return cells;
}

Cell cell_of(const Cells& cells, int row) {
  return Cell(cells.indices).subspan(row * (1 + cells.shape.size()), 1 + cells.shape.size());
}

/// -1 for a cell outside the grid.
int offset_of(const std::vector<int>& shape, Cell cell) {
  int offset = cell[0];
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (cell[1 + axis] < 0 || cell[1 + axis] >= shape[axis]) return -1;
    offset = offset * shape[axis] + cell[1 + axis];
  }
  return offset;
}

/// The position on `axis` that an output reads through a tap, or -1.
int gathering(const Geometry& g, std::size_t axis, int output, int tap) {
  return output * g.stride[axis] - g.padding[axis] + tap * g.dilation[axis];
}

int spreading(const Geometry& g, std::size_t axis, int output, int tap) {
  const int scaled = output + g.padding[axis] - tap * g.dilation[axis];
  return scaled % g.stride[axis] == 0 ? scaled / g.stride[axis] : -1;
}

DensePairs pairs_of(const Cells& input, const Cells& candidates, const Geometry& geometry,
                    decltype(gathering)& position, bool keep_all) {
  std::vector<int> row_at(all_cells(input.shape, input.batch_size).rows(), -1);
  for (int row = 0; row < input.rows(); ++row)
    row_at[offset_of(input.shape, cell_of(input, row))] = row;

  const Cells taps = all_cells(geometry.kernel, 1);
  DensePairs pairs{{candidates.shape, candidates.batch_size}, taps.rows()};
  std::vector<int> rows(taps.rows());
  for (int candidate = 0; candidate < candidates.rows(); ++candidate) {
    const Cell output = cell_of(candidates, candidate);
    std::vector<int> cell(output.begin(), output.end());
    for (int tap = 0; tap < taps.rows(); ++tap) {
      for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
        cell[1 + axis] = position(geometry, axis, output[1 + axis], cell_of(taps, tap)[1 + axis]);
      }
      const int offset = offset_of(input.shape, cell);
      rows[tap] = offset < 0 ? -1 : row_at[offset];
    }
    if (!keep_all && std::ranges::max(rows) < 0) continue;
    pairs.output.indices.insert(pairs.output.indices.end(), output.begin(), output.end());
    pairs.neighbors.insert(pairs.neighbors.end(), rows.begin(), rows.end());
  }
  return pairs;
}

/// Every cell of the grid, or the input's own rows if each cell maps to itself.
Cells candidates_of(const Cells& input, const std::vector<int>& shape, const Geometry& geometry) {
  const auto all_are = [](const std::vector<int>& values, int wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  const bool pointwise = all_are(geometry.kernel, 1) && all_are(geometry.stride, 1) &&
                         all_are(geometry.padding, 0) && shape == input.shape;
  return pointwise ? input : all_cells(shape, input.batch_size);
}

int reach(const Geometry& geometry, std::size_t axis) {
  return (geometry.kernel[axis] - 1) * geometry.dilation[axis];
}

/// Where the active inputs of output value `i` lie among the features, in the order of the taps.
std::vector<std::size_t> window_of(const DensePairs& pairs, int channels, std::size_t i) {
  std::vector<std::size_t> window;
  for (int tap = 0; tap < pairs.taps; ++tap) {
    const int row = pairs.neighbors[i / channels * pairs.taps + tap];
    if (row >= 0) window.push_back(row * channels + i % channels);
  }
  return window;
}

}  // namespace

DensePairs submanifold_pairs(const Cells& input, Geometry geometry) {
  geometry.stride.assign(input.shape.size(), 1);
  geometry.padding.resize(input.shape.size());
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    geometry.padding[axis] = reach(geometry, axis) / 2;
  }
  return pairs_of(input, input, geometry, gathering, true);
}

DensePairs regular_pairs(const Cells& input, const Geometry& geometry) {
  std::vector<int> shape = input.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int room = shape[axis] + 2 * geometry.padding[axis] - reach(geometry, axis) - 1;
    shape[axis] = room / geometry.stride[axis] + 1;
  }
  return pairs_of(input, candidates_of(input, shape, geometry), geometry, gathering, false);
}

DensePairs transposed_pairs(const Cells& input, const Geometry& geometry) {
  std::vector<int> shape = input.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = (shape[axis] - 1) * geometry.stride[axis] - 2 * geometry.padding[axis] +
                  reach(geometry, axis) + geometry.output_padding[axis] + 1;
  }
  return pairs_of(input, candidates_of(input, shape, geometry), geometry, spreading, false);
}

DensePairs inverse_pairs(const Cells& input, const Cells& target, const Geometry& geometry) {
  return pairs_of(input, target, geometry, spreading, true);
}

std::vector<double> convolved(const DensePairs& pairs, const std::vector<double>& features,
                              const Weights& weights) {
  const std::size_t out = weights.out_channels;
  const std::size_t depth = weights.in_channels / weights.groups;
  std::vector<double> result(pairs.output.rows() * out);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const std::size_t channel = i % out;
    const std::size_t first_input = channel / (out / weights.groups) * depth;
    result[i] = weights.bias.empty() ? 0 : weights.bias[channel];
    for (int tap = 0; tap < pairs.taps; ++tap) {
      const int row = pairs.neighbors[i / out * pairs.taps + tap];
      if (row < 0) continue;
      const double* input = &features[row * weights.in_channels + first_input];
      result[i] = std::inner_product(
          input, input + depth, &weights.weight[(channel * pairs.taps + tap) * depth], result[i]);
    }
  }
  return result;
}

std::vector<double> pooled(const DensePairs& pairs, const std::vector<double>& features,
                           int channels, bool maximum) {
  std::vector<double> result;
  for (int i = 0; i < pairs.output.rows() * channels; ++i) {
    std::vector<double> window;
    for (const std::size_t at : window_of(pairs, channels, i)) window.push_back(features[at]);
    result.push_back(maximum ? std::ranges::max(window)
                             : std::reduce(window.begin(), window.end()) / window.size());
  }
  return result;
}

DenseGradients convolved_back(const DensePairs& pairs, const std::vector<double>& features,
                              const Weights& weights, const std::vector<double>& gradient) {
  const std::size_t out = weights.out_channels;
  const std::size_t depth = weights.in_channels / weights.groups;
  DenseGradients result{std::vector<double>(features.size()),
                        std::vector<double>(weights.weight.size()),
                        std::vector<double>(weights.bias.size())};
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const std::size_t channel = i % out;
    if (!weights.bias.empty()) result.bias[channel] += gradient[i];
    for (int tap = 0; tap < pairs.taps; ++tap) {
      const int row = pairs.neighbors[i / out * pairs.taps + tap];
      for (std::size_t c = 0; row >= 0 && c < depth; ++c) {
        const std::size_t input =
            row * weights.in_channels + channel / (out / weights.groups) * depth + c;
        const std::size_t weight = (channel * pairs.taps + tap) * depth + c;
        result.input[input] += gradient[i] * weights.weight[weight];
        result.weight[weight] += gradient[i] * features[input];
      }
    }
  }
  return result;
}

DenseGradients pooled_back(const DensePairs& pairs, const std::vector<double>& features,
                           int channels, bool maximum, const std::vector<double>& gradient) {
  DenseGradients result{std::vector<double>(features.size())};
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    std::vector<std::size_t> window = window_of(pairs, channels, i);
    if (maximum)
      window = {std::ranges::max(window, {}, [&](std::size_t at) { return features[at]; })};
    for (const std::size_t at : window) result.input[at] += gradient[i] / window.size();
  }
  return result;
}

}  // namespace test
