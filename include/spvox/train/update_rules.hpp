// The options of the optimizers, and what each does to one value. Both follow PyTorch.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"

namespace spvox {

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  /// Added to the gradient, times the parameter.
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Shrinks the parameter itself, apart from the gradient.
  double weight_decay = 1e-2;
};

namespace detail {

inline void require_below(std::string_view operation, std::string_view name, double value,
                          double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  fail(operation, name, " must be at least 0 and below ", limit, ", got ", value);
}

/// A rule is made from its options and the number of the step, counted from 1. It takes a
/// parameter, its gradient and its `moments`, updates those, and returns the new parameter.
template <class Options, class Sum>
struct UpdateRule;

template <class Sum>
struct UpdateRule<SGDOptions, Sum> {
  static constexpr std::string_view name = "SGD";
  static constexpr int moments = 1;
  static constexpr std::array<std::string_view, moments> moment_names{"momentum_buffer"};

  Sum rate;
  Sum momentum;
  Sum decay;
  bool nesterov;

  UpdateRule(const SGDOptions& options, std::int64_t /*step*/)
      : rate(static_cast<Sum>(options.learning_rate)),
        momentum(static_cast<Sum>(options.momentum)),
        decay(static_cast<Sum>(options.weight_decay)),
        nesterov(options.nesterov) {
    require_below(name, "learning_rate", options.learning_rate);
    require_below(name, "momentum", options.momentum, 1);
    require_below(name, "weight_decay", options.weight_decay);
  }

  SPVOX_HOST_DEVICE Sum operator()(Sum value, Sum gradient, Sum (&state)[moments]) const {
    gradient += decay * value;
    state[0] = momentum * state[0] + gradient;
    return value - rate * (nesterov ? gradient + momentum * state[0] : state[0]);
  }
};

template <class Sum>
struct UpdateRule<AdamWOptions, Sum> {
  static constexpr std::string_view name = "AdamW";
  static constexpr int moments = 2;
  static constexpr std::array<std::string_view, moments> moment_names{"exp_avg", "exp_avg_sq"};

  Sum kept;
  Sum first_share;
  Sum second_share;
  Sum rate;
  Sum correction;
  Sum eps;

  UpdateRule(const AdamWOptions& options, std::int64_t step)
      : kept(static_cast<Sum>(1 - options.learning_rate * options.weight_decay)),
        first_share(static_cast<Sum>(1 - options.beta1)),
        second_share(static_cast<Sum>(1 - options.beta2)),
        rate(static_cast<Sum>(options.learning_rate / (1 - std::pow(options.beta1, step)))),
        correction(static_cast<Sum>(1 / std::sqrt(1 - std::pow(options.beta2, step)))),
        eps(static_cast<Sum>(options.eps)) {
    require_below(name, "learning_rate", options.learning_rate);
    require_below(name, "beta1", options.beta1, 1);
    require_below(name, "beta2", options.beta2, 1);
    require_below(name, "weight_decay", options.weight_decay);
    // Without it, a parameter that has had no gradient would become NaN.
    if (!(eps > 0)) fail(name, "eps must be positive, got ", options.eps);
  }

  SPVOX_HOST_DEVICE Sum operator()(Sum value, Sum gradient, Sum (&state)[moments]) const {
    state[0] += first_share * (gradient - state[0]);
    state[1] += second_share * (gradient * gradient - state[1]);
    return kept * value - rate * state[0] / (std::sqrt(state[1]) * correction + eps);
  }
};

}  // namespace detail
}  // namespace spvox
