// Every kind of window, in every dimension and type, on random geometries, forwards and back.
#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"
#include "support/trials.hpp"

namespace test {
namespace {

template <template <int> class OptionsFor, int Dim>
OptionsFor<Dim> options_for(const Trial& trial) {
  const Geometry& geometry = trial.geometry;
  OptionsFor<Dim> options;
  options.kernel_size = to_extents<Dim>(geometry.kernel);
  if constexpr (requires { options.dilation; })
    options.dilation = to_extents<Dim>(geometry.dilation);
  if constexpr (requires { options.stride; }) {
    options.stride = to_extents<Dim>(geometry.stride);
    options.padding = to_extents<Dim>(geometry.padding);
  }
  if constexpr (requires { options.output_padding; }) {
    options.output_padding = to_extents<Dim>(geometry.output_padding);
  }
  if constexpr (requires { options.groups; }) {
    options.in_channels = trial.weights.in_channels;
    options.out_channels = trial.weights.out_channels;
    options.groups = trial.weights.groups;
    options.bias = !trial.weights.bias.empty();
  }
  return options;
}

template <template <int> class OptionsFor, class T, int Dim>
auto convolution_for(const Device& on, const Trial& trial) {
  using Sum = spvox::Accumulator<T>;
  spvox::Convolution<OptionsFor, T, Dim, Device> layer(on, options_for<OptionsFor, Dim>(trial));
  layer.set_weight(tensor_on<Sum, Dim + 2>(on, layer.weight().shape(), trial.weights.weight));
  if (layer.bias())
    layer.set_bias(tensor_on<Sum, 1>(on, {trial.weights.out_channels}, trial.weights.bias));
  return layer;
}

struct Outcome {
  Cells cells;
  std::vector<int> neighbors;
  std::vector<double> values;
  DenseGradients gradients;
};

template <class Gradients>
DenseGradients to_host(const Gradients& gradients) {
  if constexpr (requires { gradients.weight; }) {
    return {values_of(gradients.input), values_of(gradients.weight), values_of(gradients.bias)};
  } else {
    return {values_of(gradients)};
  }
}

template <class T, int Dim>
Outcome run_trial(const Device& on, const Trial& trial) {
  using Coordinates = spvox::Coordinates<Dim, Device>;
  const auto run = [&](const auto& layer, const Coordinates& input, const auto&... target) {
    const auto features =
        tensor_on<T, 2>(on, {input.rows(), trial.weights.in_channels}, trial.features);
    const spvox::SparseTensor x(features, input);
    const auto y = layer(x, target...);
    const auto gradient = tensor_on<T, 2>(on, y.features().shape(), trial.output_gradient);
    return Outcome{cells_of(y.coordinates()), layer.pairs(input, target...).neighbors().to_vector(),
                   values_of(y), to_host(spvox::backward(layer, x, target..., gradient))};
  };
  const Coordinates cells = coordinates_on<Dim>(on, trial.cells);
  const auto max_pool = [&] {
    return spvox::SparseMaxPool<Dim>(options_for<spvox::SparseMaxPoolOptions, Dim>(trial));
  };
  switch (trial.kind) {
    case Kind::submanifold:
      return run(convolution_for<spvox::SubMConvOptions, T, Dim>(on, trial), cells);
    case Kind::regular:
      return run(convolution_for<spvox::SparseConvOptions, T, Dim>(on, trial), cells);
    case Kind::transposed:
      return run(convolution_for<spvox::SparseConvTransposeOptions, T, Dim>(on, trial), cells);
    case Kind::inverse:
      return run(convolution_for<spvox::SparseInverseConvOptions, T, Dim>(on, trial),
                 max_pool().pairs(cells).output(), cells);
    case Kind::max_pool: return run(max_pool(), cells);
    default:
      return run(spvox::SparseAvgPool<Dim>(options_for<spvox::SparseAvgPoolOptions, Dim>(trial)),
                 cells);
  }
}

template <class T>
double exact_in(double value) {
  return T(static_cast<spvox::Accumulator<T>>(value));
}

}  // namespace

TEST_SUITE("properties") {
  TEST_CASE_TEMPLATE("random windows match their dense references", T, EVERY_FEATURE_TYPE) {
    const Device on = device();
    constexpr std::array runs{run_trial<T, 1>, run_trial<T, 2>, run_trial<T, 3>, run_trial<T, 4>};
    // Each type draws other geometries. A multiple of 6 keeps the cycle of channel counts whole.
    unsigned seed = 6 * static_cast<unsigned>(1e7 * (1 - exact_in<T>(0.7)) + 1000 * sizeof(T));
    for (int dimensions = 1; dimensions <= 4; ++dimensions) {
      for (int kind = 0; kind <= static_cast<int>(Kind::avg_pool); ++kind) {
        for (int round = 0; round < 6; ++round, ++seed) {
          INFO("kind ", kind, " in ", dimensions, " dimensions, seed ", seed);
          const Trial trial = draw_trial(static_cast<Kind>(kind), dimensions, seed, exact_in<T>);
          const Outcome outcome = runs[dimensions - 1](on, trial);
          REQUIRE((outcome.cells == trial.expected_pairs.output));
          CHECK((outcome.neighbors == trial.expected_pairs.neighbors));
          CHECK(relative_error(outcome.values, trial.expected) <= layer_tolerance<T>);
          const auto& [input, weight, bias] = trial.expected_gradients;
          CHECK(misrounded<T>(outcome.values, trial.expected) == 0);
          CHECK(misrounded<T>(outcome.gradients.input, input, trial.rounded_shares) == 0);
          CHECK(relative_error(outcome.gradients.input, input) <= layer_tolerance<T>);
          CHECK(relative_error(outcome.gradients.weight, weight) <=
                layer_tolerance<spvox::Accumulator<T>>);
          CHECK(relative_error(outcome.gradients.bias, bias) <=
                layer_tolerance<spvox::Accumulator<T>>);
        }
      }
    }
  }
}

}  // namespace test
