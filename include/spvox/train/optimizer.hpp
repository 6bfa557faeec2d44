// The optimizers.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "spvox/train/gradients.hpp"
#include "spvox/train/update_rules.hpp"

namespace spvox {
namespace detail {

template <class Rule, class Sum>
struct ApplyRule {
  Rule rule;
  const Sum* values;
  const Sum* gradients;
  Sum* moments;  // [Rule::moments, pitch]
  std::int64_t pitch;
  Sum* new_values;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    Sum state[Rule::moments];
    for (int m = 0; m < Rule::moments; ++m) state[m] = moments[m * pitch + i];
    new_values[i] = rule(values[i], gradients[i], state);
    for (int m = 0; m < Rule::moments; ++m) moments[m * pitch + i] = state[m];
  }
};

template <class Sum, class Device>
struct OptimizerState {
  ParameterIndex index;
  Tensor<const Sum, 1, Device> moments;  // [moments, index.size()]
  std::int64_t steps = 0;
  /// The steps that reached each parameter.
  std::map<std::string, std::int64_t> updates{};
};

}  // namespace detail

/// Use it through `SGD` and `AdamW`. It holds the state for the parameters of one model, in `Sum`:
/// `double` for a model of `double`, and otherwise `float`. Copies are independent.
template <class Options, class Sum, DevicePolicy Device>
class Optimizer {
  using Rule = detail::UpdateRule<Options, Sum>;

 public:
  template <class Model>
  Optimizer(const Device& device, const Model& model, const Options& options = {})
      : state_{detail::ParameterIndex::of<Sum>(Rule::name, device, model), {device, {0}}} {
    set_options(options);
    for (const auto& entry : state_.index.entries()) state_.updates[entry.first] = 0;
    state_.moments = Tensor<Sum, 1, Device>::zeros(device, {Rule::moments * state_.index.size()});
  }

  [[nodiscard]] const Device& device() const { return state_.moments.device(); }
  [[nodiscard]] const Options& options() const { return options_; }

  /// The steps taken so far.
  [[nodiscard]] std::int64_t steps() const { return state_.steps; }

  /// For a schedule.
  void set_learning_rate(double rate) {
    Options changed = options_;
    changed.learning_rate = rate;
    set_options(changed);
  }

  /// Replaces all the options. The state stays.
  void set_options(const Options& options) {
    static_cast<void>(Rule(options, 1));
    options_ = options;
  }

  /// Replaces each parameter of `model` that the loss reached. Does not wait. On any error, the
  /// model and this object are unchanged.
  template <class Model>
  void step(Model& model, const Gradients<Sum, Device>& gradients) {
    const Device on = device();
    const detail::ParameterIndex& index = state_.index;
    const auto& given = detail::Access::state(gradients);
    index.require_same(Rule::name, "the optimizer",
                       detail::ParameterIndex::of<Sum>(Rule::name, on, model), "the model");
    index.require_same(Rule::name, "the optimizer", given.parameters(), "the gradients");
    check_reachable(Rule::name, "the optimizer is", on, "the gradients are", gradients.device());

    auto updates = state_.updates;
    const auto moments = state_.moments.to(on);
    detail::update_parameters<Sum, Device>(
        model, [&](const std::string& key, const auto& old, const auto& values) {
          if (!given.reached.contains(key)) return false;
          detail::Operands<Device> operands(Rule::name, on);
          operands.add("the gradients are", gradients.device());
          operands.add("the model is", values.device());
          const std::int64_t offset = index.entries().at(key).offset;
          detail::run_each(
              on, values.size(),
              detail::ApplyRule<Rule, Sum>{Rule(options_, ++updates.at(key)), old.data(),
                                           given.flat.data() + offset, moments.data() + offset,
                                           index.size(), values.data()});
          return true;
        });
    state_.moments = moments;
    state_.updates = std::move(updates);
    ++state_.steps;
  }

 private:
  friend detail::Access;

  Options options_;
  detail::OptimizerState<Sum, Device> state_;
};

template <class Sum, DevicePolicy Device>
class SGD : public Optimizer<SGDOptions, Sum, Device> {
 public:
  using Optimizer<SGDOptions, Sum, Device>::Optimizer;
};

template <class Device, class Model>
SGD(const Device&, const Model&, const SGDOptions& = {}) -> SGD<float, Device>;

template <class Sum, DevicePolicy Device>
class AdamW : public Optimizer<AdamWOptions, Sum, Device> {
 public:
  using Optimizer<AdamWOptions, Sum, Device>::Optimizer;
};

template <class Device, class Model>
AdamW(const Device&, const Model&, const AdamWOptions& = {}) -> AdamW<float, Device>;

}  // namespace spvox
