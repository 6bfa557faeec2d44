// Where a backward pass starts. On a plain tensor a loss is a tensor of one value, and its backward
// function gives the gradient times a `scale`. A loss over nothing is 0.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

template <class X>
using LossValue = Tensor<Accumulator<typename X::value_type>, 1, typename X::device_type>;

}  // namespace detail

/// A weighted sum of losses on one tape. Multiply it by a large number to scale the gradients of
/// `Half` features.
template <class Sum, DevicePolicy Device>
class Loss {
 public:
  /// A loss of another device does not compile.
  template <class Other>
  Loss(const Loss<Sum, Other>& other) : Loss(detail::if_same_device<Device, Other, Loss>(other)) {}

  /// Waits.
  [[nodiscard]] double value() const {
    double sum = 0;
    for (const Term& term : state_.terms) sum += term.weight * term.value.to_vector().front();
    return sum;
  }

  [[nodiscard]] Loss operator+(const Loss& other) const {
    if (other.state_.recording != state_.recording) {
      detail::fail("Loss", "the terms are on different tapes; add their gradients instead");
    }
    Loss sum = *this;
    for (const Term& term : other.state_.terms) sum.state_.terms.push_back(term);
    return sum;
  }

  [[nodiscard]] friend Loss operator*(double weight, Loss loss) {
    for (Term& term : loss.state_.terms) term.weight *= weight;
    return loss;
  }

  [[nodiscard]] friend Loss operator*(const Loss& loss, double weight) { return weight * loss; }

 private:
  friend detail::Access;

  struct Term {
    Tensor<const Sum, 1, Device> value;
    /// Gives the tracked tensor its gradient, times a weight.
    std::function<void(double)> seed;
    double weight = 1;
  };

  struct State {
    std::shared_ptr<detail::Recording<Sum, Device>> recording;
    std::vector<Term> terms;
  };

  /// `back(weight)` gives the gradient of `x`.
  template <class X, class Back>
  Loss(const Tracked<X, Sum>& x, const Tensor<Sum, 1, Device>& value, const Back& back)
      : state_{detail::trace_of(x).recording, {}} {
    state_.terms.push_back({value, [slot = detail::trace_of(x).slot, back](double weight) {
                              if (slot) slot->add(back(weight));
                            }});
  }

  State state_;
};

/// The sum of `x` times `weights`, a plain tensor with the shape of its values. The gradient of `x`
/// is then `weights`, so this brings in the gradient of a head or a loss that runs elsewhere.
template <class X, class Sum, class U, int Rank, class Device>
[[nodiscard]] Loss<Sum, Device> weighted_sum(const Tracked<X, Sum>& x,
                                             const Tensor<U, Rank, Device>& weights) {
  if constexpr (Rank == 1) {
    const auto column = x.template reshape<2>({x.value().size(), 1});
    return spvox::weighted_sum(column, weights.template reshape<2>({weights.size(), 1}));
  } else if constexpr (detail::require_same_device<typename X::device_type, Device>) {
    using T = typename X::value_type;
    detail::Operands<Device> operands("weighted_sum", x.device());
    const auto values = detail::values_in(x.value());
    const detail::Matrix<const T> factors =
        detail::read_gradient(operands, weights, values.shape());
    detail::Rows rows{detail::checked_rows(
        "weighted_sum", values.size() / detail::greater(factors.pitch, 1), "rows")};
    if constexpr (FeatureRows<X>) rows = detail::rows_of("weighted_sum", x.value());
    return detail::Access::make<Loss<Sum, Device>>(
        x, detail::dot_rows(x.device(), rows, operands.read("the input is", values), factors),
        [input = x.value(), rows, weights](double weight) {
          detail::Operands<Device> later("weighted_sum", input.device());
          const auto held = later.read("the gradient is", weights);
          return detail::scale_rows(input.device(), rows, held, weight);
        });
  }
}

}  // namespace spvox
