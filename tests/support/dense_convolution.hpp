// The reference: a convolution in double over every cell of a dense grid. It shares no code with
// the library.
#pragma once

#include <vector>

#include "support/checks.hpp"
#include "support/inputs.hpp"

namespace test {

template <int Dim>
struct DenseResult {
  spvox::Extents<Dim> shape;
  std::vector<Index<Dim>> indices;
  std::vector<double> features;
  std::vector<int> neighbors;
};

/// Every (batch, position) of a box, last axis fastest.
template <int Dim>
std::vector<Index<Dim>> cells_of(int batch_size, const spvox::Extents<Dim>& shape) {
  std::vector<Index<Dim>> cells;
  for (Index<Dim> cell{}; cell[0] < batch_size;) {
    cells.push_back(cell);
    int column = Dim;
    while (++cell[column] == (column == 0 ? -1 : shape[column - 1])) cell[column--] = 0;
  }
  return cells;
}

template <int Dim>
class DenseGrid {
 public:
  explicit DenseGrid(const Input<Dim>& input)
      : shape_(input.shape), rows_(cells_of(input.batch_size, input.shape).size(), -1) {
    for (int row = 0; row < std::ssize(input.indices); ++row)
      rows_[offset(input.indices[row])] = row;
  }

  /// -1 for an empty cell or one in the padding.
  [[nodiscard]] int row_at(const Index<Dim>& cell) const {
    for (int axis = 0; axis < Dim; ++axis) {
      if (cell[1 + axis] < 0 || cell[1 + axis] >= shape_[axis]) return -1;
    }
    return rows_[offset(cell)];
  }

 private:
  [[nodiscard]] std::size_t offset(const Index<Dim>& cell) const {
    std::size_t result = cell[0];
    for (int axis = 0; axis < Dim; ++axis) result = result * shape_[axis] + cell[1 + axis];
    return result;
  }

  spvox::Extents<Dim> shape_;
  std::vector<int> rows_;
};

/// The active outputs and the input under each of their taps.
template <int Dim, class Options>
DenseResult<Dim> dense_pairs(const Input<Dim>& input, const Options& options) {
  constexpr bool submanifold = !requires { options.stride; };
  spvox::Extents<Dim> stride = 1;
  spvox::Extents<Dim> padding;
  DenseResult<Dim> result;
  for (int axis = 0; axis < Dim; ++axis) {
    const int reach = (options.kernel_size[axis] - 1) * options.dilation[axis];
    padding[axis] = reach / 2;
    if constexpr (!submanifold) {
      stride[axis] = options.stride[axis];
      padding[axis] = options.padding[axis];
    }
    result.shape[axis] = (input.shape[axis] + 2 * padding[axis] - reach - 1) / stride[axis] + 1;
  }

  const DenseGrid<Dim> grid(input);
  const auto taps = cells_of(1, options.kernel_size);
  for (const auto& output :
       submanifold ? input.indices : cells_of(input.batch_size, result.shape)) {
    std::vector<int> rows;
    for (const auto& tap : taps) {
      Index<Dim> cell = output;
      for (int axis = 0; axis < Dim; ++axis) {
        cell[1 + axis] = output[1 + axis] * stride[axis] - padding[axis] +
                         tap[1 + axis] * options.dilation[axis];
      }
      rows.push_back(grid.row_at(cell));
    }
    if (std::ranges::max(rows) < 0) continue;
    result.indices.push_back(output);
    result.neighbors.insert(result.neighbors.end(), rows.begin(), rows.end());
  }
  return result;
}

template <int Dim, class Layer>
DenseResult<Dim> dense_convolution(const Input<Dim>& input, const Layer& layer) {
  DenseResult<Dim> result = dense_pairs(input, layer.options());
  const std::size_t in = layer.options().in_channels;
  const std::size_t out = layer.options().out_channels;
  const std::vector<float> weight = layer.weight().to_vector();
  const auto& stored_bias = layer.bias();
  const std::vector<float> bias = stored_bias ? stored_bias->to_vector() : std::vector<float>(out);
  const std::size_t taps = weight.size() / in / out;
  for (std::size_t i = 0; i < result.indices.size() * out; ++i) {
    double sum = bias[i % out];
    for (std::size_t tap = 0; tap < taps; ++tap) {
      const int row = result.neighbors[i / out * taps + tap];
      for (std::size_t c = 0; row >= 0 && c < in; ++c) {
        sum += double{input.features[row * in + c]} * weight[(i % out * taps + tap) * in + c];
      }
    }
    result.features.push_back(sum);
  }
  return result;
}

/// Checks the grid, the rows and their order, the pairs and the features.
template <class T, int Dim, class Layer>
void check_against_dense(const Input<Dim>& input, const Layer& layer) {
  const DenseResult<Dim> expected = dense_convolution(input, layer);
  const auto x = input.template on<T>(layer.device());
  const auto y = layer(x);
  CHECK((y.shape() == expected.shape));
  CHECK(y.batch_size() == input.batch_size);
  REQUIRE((indices_of(y) == expected.indices));
  CHECK((layer.pairs(x.coordinates()).neighbors().to_vector() == expected.neighbors));
  CHECK(relative_error(features_of(y), expected.features) <= layer_tolerance<T>);
}

}  // namespace test
