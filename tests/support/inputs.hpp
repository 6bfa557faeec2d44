// Sparse tensors in plain vectors, to write tests with.
#pragma once

#include <algorithm>
#include <array>
#include <random>
#include <set>
#include <spvox/spvox.hpp>
#include <vector>

namespace test {

/// The batch index, then the axes.
template <int Dim>
using Index = std::array<int, 1 + Dim>;

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  int between(int low, int high) {
    return low + static_cast<int>(engine_() % static_cast<unsigned>(high - low + 1));
  }

  float real(float low, float high) {
    return low + (high - low) * static_cast<float>(engine_() >> 8) * 0x1p-24F;
  }

  /// Values in [-1, 1] that `T` holds exactly.
  template <class T = float>
  std::vector<float> values(std::int64_t count) {
    std::vector<float> result(static_cast<std::size_t>(count));
    for (float& value : result) value = T{real(-1, 1)};
    return result;
  }

 private:
  std::mt19937 engine_;
};

template <int Dim = 3>
struct Input {
  spvox::Extents<Dim> shape;
  std::vector<Index<Dim>> indices;
  std::vector<float> features;
  int channels = 1;
  int batch_size = 1;

  template <class T = float, class Device>
  [[nodiscard]] spvox::SparseTensor<T, Dim, Device> on(const Device& device) const {
    std::vector<int> flat;
    for (const auto& index : indices) flat.insert(flat.end(), index.begin(), index.end());
    const std::int64_t rows = std::ssize(indices);
    return {spvox::Tensor<float, 2, Device>(device, {rows, channels}, features).template cast<T>(),
            spvox::Tensor<int, 2, Device>(device, {rows, 1 + Dim}, flat), shape, batch_size};
  }
};

/// Distinct cells in random order.
template <class T = float, int Dim>
Input<Dim> random_input(Random& random, const spvox::Extents<Dim>& shape, int rows, int channels,
                        int batch_size = 1) {
  Input<Dim> input{
      shape, {}, random.values<T>(std::int64_t{rows} * channels), channels, batch_size};
  std::set<Index<Dim>> seen;
  while (std::ssize(input.indices) < rows) {
    Index<Dim> index{random.between(0, batch_size - 1)};
    for (int axis = 0; axis < Dim; ++axis) index[1 + axis] = random.between(0, shape[axis] - 1);
    if (seen.insert(index).second) input.indices.push_back(index);
  }
  return input;
}

/// Every cell of a cube, in order, holding ones.
inline Input<3> block_of_ones(int side, int channels = 1) {
  Input<3> input{side, {}, {}, channels};
  for (int i = 0; i < side * side * side; ++i) {
    input.indices.push_back({0, i / side / side, i / side % side, i % side});
  }
  input.features.assign(input.indices.size() * channels, 1);
  return input;
}

template <class T, int Dim, class Device>
std::vector<float> features_of(const spvox::SparseTensor<T, Dim, Device>& x) {
  return x.features().slice(0, x.rows()).template cast<float>().to_vector();
}

template <std::size_t Columns>
std::vector<std::array<int, Columns>> as_rows(const std::vector<int>& flat) {
  std::vector<std::array<int, Columns>> rows(flat.size() / Columns);
  for (std::size_t i = 0; i < flat.size(); ++i) rows[i / Columns][i % Columns] = flat[i];
  return rows;
}

template <class T, int Dim, class Device>
std::vector<Index<Dim>> indices_of(const spvox::SparseTensor<T, Dim, Device>& x) {
  return as_rows<1 + Dim>(x.indices().slice(0, x.rows()).to_vector());
}

template <class Layer>
void set_weight(Layer& layer, const std::vector<float>& values) {
  layer.set_weight({layer.device(), layer.weight().shape(), values});
}

/// A layer with no bias whose weights are all 1.
template <class Layer, class Device>
Layer unit_layer(const Device& device, typename Layer::Options options) {
  options.bias = false;
  Layer layer(device, options);
  set_weight(layer, std::vector<float>(layer.weight().size(), 1));
  return layer;
}

/// A layer whose weights `T` holds exactly.
template <class T, class Layer, class Device>
Layer random_layer(Random& random, const Device& device, const typename Layer::Options& options) {
  Layer layer(device, options);
  set_weight(layer, random.values<T>(layer.weight().size()));
  return layer;
}

template <class T, class Device>
spvox::BatchNorm1d<T, Device> random_norm(Random& random, const Device& device, int channels) {
  spvox::BatchNorm1d<T, Device> norm(device, {.channels = channels, .eps = 1e-3});
  const auto vector = [&](float offset) {
    auto values = random.values(channels);
    for (float& value : values) value += offset;
    return spvox::Tensor<float, 1, Device>(device, {channels}, values);
  };
  const auto weight = vector(0);
  const auto bias = vector(0);
  const auto mean = vector(0);
  norm.set_parameters(weight, bias, mean, vector(1.5F));
  return norm;
}

}  // namespace test
