// Sparse tensors in plain vectors, to write tests with.
#pragma once

#include <algorithm>
#include <array>
#include <spvox/spvox.hpp>
#include <vector>

#include "support/random.hpp"

namespace test {

/// The batch index, then the axes.
template <int Dim>
using Index = std::array<int, 1 + Dim>;

template <std::size_t Columns>
std::vector<std::array<int, Columns>> as_rows(const std::vector<int>& flat) {
  std::vector<std::array<int, Columns>> rows(flat.size() / Columns);
  for (std::size_t i = 0; i < flat.size(); ++i) rows[i / Columns][i % Columns] = flat[i];
  return rows;
}

template <int Dim>
std::vector<int> to_vector(const spvox::Extents<Dim>& extents) {
  return {extents.begin(), extents.end()};
}

template <int Dim>
spvox::Extents<Dim> to_extents(const std::vector<int>& values) {
  spvox::Extents<Dim> extents;
  for (int axis = 0; axis < Dim; ++axis) extents[axis] = values.at(axis);
  return extents;
}

template <int Dim, class Device>
spvox::Coordinates<Dim, Device> coordinates_on(const Device& device, const Cells& cells) {
  return {spvox::Tensor<int, 2, Device>(device, {cells.rows(), 1 + Dim}, cells.indices),
          to_extents<Dim>(cells.shape), cells.batch_size};
}

template <int Dim, class Device>
Cells cells_of(const spvox::Coordinates<Dim, Device>& coordinates) {
  return {to_vector(coordinates.shape()), coordinates.batch_size(),
          coordinates.indices().slice(0, coordinates.rows()).to_vector()};
}

template <class T, int Rank, class Device, class Value = double>
spvox::Tensor<T, Rank, Device> tensor_on(const Device& device, const spvox::Shape<Rank>& shape,
                                         const std::vector<Value>& values) {
  std::vector<T> converted(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    converted[i] = T(static_cast<spvox::Accumulator<T>>(values[i]));
  }
  return {device, shape, converted};
}

template <class T, int Rank, class Device>
std::vector<double> values_of(const spvox::Tensor<T, Rank, Device>& tensor) {
  const auto values = tensor.to_vector();
  return {values.begin(), values.end()};
}

/// None if it is absent.
template <class Values>
std::vector<double> values_of(const std::optional<Values>& values) {
  return values ? values_of(*values) : std::vector<double>{};
}

template <class T, int Dim, class Device>
std::vector<double> values_of(const spvox::SparseTensor<T, Dim, Device>& x) {
  return values_of(x.features().slice(0, x.rows()));
}

template <int Dim = 3>
struct Input {
  spvox::Extents<Dim> shape;
  std::vector<Index<Dim>> indices;
  std::vector<float> features;
  int channels = 1;
  int batch_size = 1;

  [[nodiscard]] Cells cells() const {
    Cells result{to_vector(shape), batch_size};
    for (const auto& index : indices) {
      result.indices.insert(result.indices.end(), index.begin(), index.end());
    }
    return result;
  }

  template <class T = float, class Device>
  [[nodiscard]] spvox::SparseTensor<T, Dim, Device> on(const Device& device) const {
    const std::int64_t rows = std::ssize(indices);
    return {tensor_on<T, 2>(device, {rows, channels}, features),
            spvox::Tensor<int, 2, Device>(device, {rows, 1 + Dim}, cells().indices), shape,
            batch_size};
  }
};

/// Distinct cells in random order.
template <class T = float, int Dim>
Input<Dim> random_input(Random& random, const spvox::Extents<Dim>& shape, int rows, int channels,
                        int batch_size = 1) {
  const auto features = random.values<T>(std::int64_t{rows} * channels);
  return {shape, as_rows<1 + Dim>(random.cells(to_vector(shape), batch_size, rows).indices),
          features, channels, batch_size};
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
  const auto values = values_of(x);
  return {values.begin(), values.end()};
}

template <class T, int Dim, class Device>
std::vector<Index<Dim>> indices_of(const spvox::SparseTensor<T, Dim, Device>& x) {
  return as_rows<1 + Dim>(x.indices().slice(0, x.rows()).to_vector());
}

template <class Layer>
void set_weight(Layer& layer, const std::vector<float>& values) {
  layer.set_weight({layer.device(), layer.weight().shape(),
                    std::vector<typename Layer::Weight::value_type>(values.begin(), values.end())});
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
    return tensor_on<spvox::Accumulator<T>, 1>(device, {channels}, values);
  };
  norm.set_weight(vector(0));
  norm.set_bias(vector(0));
  norm.set_running_mean(vector(0));
  norm.set_running_var(vector(1.5F));
  return norm;
}

}  // namespace test
