// Checks a submanifold or regular layer against the dense reference.
#pragma once

#include <vector>

#include "support/checks.hpp"
#include "support/dense_reference.hpp"
#include "support/inputs.hpp"

namespace test {

template <int Dim, class Options>
DensePairs dense_pairs(const Input<Dim>& input, const Options& options) {
  Geometry geometry{to_vector(options.kernel_size), {}, {}, to_vector(options.dilation)};
  if constexpr (requires { options.stride; }) {
    geometry.stride = to_vector(options.stride);
    geometry.padding = to_vector(options.padding);
    return regular_pairs(input.cells(), geometry);
  } else {
    return submanifold_pairs(input.cells(), geometry);
  }
}

template <class Layer>
Weights weights_of(const Layer& layer) {
  const auto& options = layer.options();
  return {options.in_channels, options.out_channels, options.groups, values_of(layer.weight()),
          values_of(layer.bias())};
}

template <int Dim, class Layer>
std::vector<double> dense_convolution(const Input<Dim>& input, const Layer& layer) {
  return convolved(dense_pairs(input, layer.options()),
                   {input.features.begin(), input.features.end()}, weights_of(layer));
}

/// Checks the grid, the rows and their order, the pairs and the features.
template <class T, int Dim, class Layer>
void check_against_dense(const Input<Dim>& input, const Layer& layer) {
  const DensePairs expected = dense_pairs(input, layer.options());
  const auto x = input.template on<T>(layer.device());
  const auto y = layer(x);
  REQUIRE((cells_of(y.coordinates()) == expected.output));
  CHECK((layer.pairs(x.coordinates()).neighbors().to_vector() == expected.neighbors));
  const std::vector<double> values = dense_convolution(input, layer);
  CHECK(relative_error(values_of(y), values) <= layer_tolerance<T>);
  CHECK(misrounded<T>(values_of(y), values) == 0);
}

}  // namespace test
