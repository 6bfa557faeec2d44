// A small model of a user's own, and a step of training it.
#pragma once

#include "support/checks.hpp"
#include "support/device.hpp"
#include "support/inputs.hpp"

namespace test {

template <class T, class On>
struct SmallModel {
  spvox::SubMConv3d<T, On> stem;
  spvox::BatchNorm1d<T, On> norm;
  spvox::SparseConv3d<T, On> down;
  spvox::SparseInverseConv3d<T, On> up;
  spvox::Linear<T, On> head;

  explicit SmallModel(const On& on, std::uint64_t seed = 0)
      : stem(on, {.in_channels = 2, .out_channels = 4, .kernel_size = {1, 1, 3}, .bias = false}),
        norm(on, {4}),
        down(on, {4, 3, {1, 1, 2}, {1, 1, 2}}),
        up(on, {3, 4, {1, 1, 2}}),
        head(on, {8, 2}) {
    spvox::initialize(*this, seed);
  }

  auto operator()(const auto& x) const {
    const auto y = stem(x, {.norm = norm, .activation = spvox::ReLU{}});
    return head(spvox::concatenate(y, up(down(y), y.coordinates(), {.residual = y})));
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    visit("stem", stem);
    visit("norm", norm);
    visit("down", down);
    visit("up", up);
    visit("head", head);
  }
};

/// The label of a row is whether its first feature is the larger.
template <class T, class On>
auto small_gradients(SmallModel<T, On>& model, const On& on, unsigned seed, int rows = 200,
                     double scale = 1, double* loss_value = nullptr) {
  Random random(seed);
  const auto input = random_input<spvox::BFloat16, 3>(random, {4, 40, 40}, rows, 2);
  std::vector<int> labels(rows);
  for (int row = 0; row < rows; ++row)
    labels[row] = input.features[2 * row] > input.features[2 * row + 1];
  spvox::Tape tape(on, model);
  const auto loss = spvox::cross_entropy(model(tape.track(input.template on<T>(on))),
                                         spvox::Tensor<int, 1, On>(on, {rows}, labels));
  if (loss_value) *loss_value = loss.value();
  return tape.backward(scale * loss);
}

template <class On>
std::vector<double> values_of(const spvox::Gradients<float, On>& gradients) {
  std::vector<double> all;
  for (const std::string& key : gradients.keys())
    std::ranges::copy(values_of(gradients.at(key)), std::back_inserter(all));
  return all;
}

/// Takes each parameter by itself, since the largest gradient would hide the errors of the others.
template <class On, class Other>
void check_each_gradient(const spvox::Gradients<float, On>& actual,
                         const spvox::Gradients<float, Other>& expected, double tolerance) {
  for (const std::string& key : expected.keys()) {
    CAPTURE(key);
    CHECK(relative_error(values_of(actual.at(key)), values_of(expected.at(key))) < tolerance);
  }
}

inline std::vector<std::byte> bytes_of(const spvox::StateDict& dict) {
  std::vector<std::byte> all;
  for (const auto& [key, tensor] : dict.tensors)
    std::ranges::copy(tensor.bytes(), std::back_inserter(all));
  return all;
}

template <class Model>
std::vector<std::byte> state_of(const Model& model) {
  return bytes_of(spvox::state_dict(model, spvox::WeightLayout::spconv2));
}

}  // namespace test
