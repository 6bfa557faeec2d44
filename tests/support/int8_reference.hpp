// A layer in int8, as a plain integer loop.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "support/checks.hpp"
#include "support/inputs.hpp"

namespace test {

inline int int8_steps(double value, float range) {
  const float scaled = static_cast<float>(value) * (127 / range);
  return static_cast<int>(std::clamp(std::nearbyint(scaled), -128.0F, 127.0F));
}

/// `leaky_relu(layer(x) + residual)` with the slope 0.25, before it is stored.
template <class Layer, class Sparse>
std::vector<float> int8_by_hand(const Layer& layer, const Sparse& x,
                                const std::vector<double>& residual) {
  const auto table = layer.pairs(x.coordinates()).neighbors().to_vector();
  const auto weight = layer.weight().to_vector();
  const auto bias = values_of(layer.bias());
  const auto input = values_of(x);
  const float input_range = layer.input_range().value();
  const int outputs = layer.options().out_channels;
  const int inputs = x.channels() / layer.options().groups;
  const auto depth = static_cast<int>(weight.size()) / outputs;
  std::vector<float> result(residual.size());
  for (int out = 0; out < outputs; ++out) {
    float range = 0;
    for (int k = 0; k < depth; ++k) range = std::max(range, std::abs(weight[out * depth + k]));
    std::vector<int> steps(depth);
    for (int k = 0; k < depth && range > 0; ++k)
      steps[k] = int8_steps(weight[out * depth + k], range);
    const int first = out / (outputs / layer.options().groups) * inputs;
    for (std::size_t row = 0; row < result.size() / outputs; ++row) {
      std::int64_t sum = 0;
      for (int k = 0; k < depth; ++k) {
        const int source = table[(row * depth + k) / inputs];
        if (source < 0) continue;
        sum +=
            steps[k] * int8_steps(input[source * x.channels() + first + k % inputs], input_range);
      }
      const long double unit = range / 127 * (input_range / 127);  // holds the whole product
      const float value = static_cast<float>(static_cast<float>(sum) * unit + bias[out]) +
                          static_cast<float>(residual[row * outputs + out]);
      result[row * outputs + out] = value < 0 ? value / 4 : value;
    }
  }
  return result;
}

/// Checks one seeded layer, whose inputs reach past their range on both sides.
template <class T, class Device>
void check_int8_layer(const Device& on, int rows, int inputs, int outputs, int groups = 1) {
  Random random(inputs + outputs);
  auto input = random_input<T, 3>(random, 9, rows, inputs);
  if (outputs % 32 == 0) {  // as after a ReLU, for which there is a kernel
    for (float& value : input.features) value = std::abs(value);
  }
  const auto x = input.template on<T>(on);
  spvox::SubMConv3d<T, Device> layer(
      on, spvox::SubMConvOptions<3>{inputs, outputs, {1, 3, 3}, 1, groups});
  auto weight = random.values(layer.weight().size());
  std::fill_n(weight.begin(), weight.size() / outputs, 0.0F);  // a dead channel
  set_weight(layer, weight);
  layer.set_input_range(0.8F);
  spvox::use_int8(layer);
  const auto residual =
      x.with_features(tensor_on<T, 2>(on, {rows, outputs}, random.values<T>(rows * outputs)));
  auto expected = int8_by_hand(layer, x, values_of(residual));
  for (float& value : expected) value = static_cast<float>(T{value});
  const spvox::Fused<spvox::SparseTensor<T, 3, Device>> steps{{}, residual, spvox::LeakyReLU{0.25}};
  CHECK(same_bits(features_of(layer(x, steps)), expected));
}

/// A full block of 256 channels, in which every product is as large as can be.
template <class Device>
void check_int8_extremes(const Device& on) {
  spvox::SubMConv3d<float, Device> layer(on, spvox::SubMConvOptions<3>{256, 2, 3, 1, 1, false});
  std::vector<float> weight(2 * 27 * 256, 127);
  std::fill(weight.begin() + 27 * 256, weight.end(), -127.0F);
  set_weight(layer, weight);
  layer.set_input_range(127);
  spvox::use_int8(layer);
  for (const auto& [value, sum] :
       {std::pair(127, 111'483'648), {-127, -111'483'648}, {-900, -112'361'472}}) {
    auto block = block_of_ones(3, 256);
    block.features.assign(block.features.size(), static_cast<float>(value));
    const auto y = values_of(layer(block.on(on)));
    CHECK(y[2 * 13] == sum);
    CHECK(y[2 * 13 + 1] == -sum);
  }
}

}  // namespace test
