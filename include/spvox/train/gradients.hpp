// The gradients of all of a model's parameters.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/kernel/segments.hpp"
#include "spvox/train/parameters.hpp"

namespace spvox {
namespace detail {

/// The factor of PyTorch's `clip_grad_norm_`. A norm that is not finite leaves NaN behind.
template <class Sum>
struct ClipFactor {
  double max_norm;
  Sum* squared_norm;  // becomes the factor

  SPVOX_HOST_DEVICE void operator()(std::int64_t /*i*/) const {
    const double factor = max_norm / (::sqrt(static_cast<double>(*squared_norm)) + 1e-6);
    *squared_norm = static_cast<Sum>(factor > 1 ? 1 : factor);
  }
};

template <class Sum, class Device>
Tensor<Sum, 2, Device> clip_rows(const Device& device, Rows rows, Matrix<const Sum> values,
                                 double max_norm) {
  const auto factor = dot_rows(device, rows, values, values);
  for_each(device, 1, ClipFactor<Sum>{max_norm, factor.data()});
  return tabulate<Sum>(device, rows, values.pitch,
                       zip<Sum>(Times{}, values, PerRow<Sum>{factor.data(), 0}));
}

}  // namespace detail

/// What `Tape::backward` returns. A parameter that the loss did not reach has zeros, and optimizers
/// leave it alone. Copies are independent.
template <class Sum, DevicePolicy Device>
class Gradients {
  using Flat = Tensor<const Sum, 1, Device>;

 public:
  /// Gradients of another device do not compile.
  template <class Other>
  Gradients(const Gradients<Sum, Other>& other)
      : Gradients(detail::if_same_device<Device, Other, Gradients>(other)) {}

  [[nodiscard]] const Device& device() const { return state_.flat.device(); }

  /// The keys of the model's state dict, less the running statistics.
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> keys;
    for (const auto& entry : state_.parameters().entries()) keys.push_back(entry.first);
    return keys;
  }

  /// Flat, in the order of the layer's own `weight()` or `bias()`.
  [[nodiscard]] Flat at(const std::string& key) const {
    if (!state_.parameters().entries().contains(key)) {
      detail::fail("Gradients", "there is no parameter '", key, "'; see keys()");
    }
    const auto [offset, size] = state_.parameters().entries().at(key);
    return state_.flat.slice(offset, offset + size);
  }

  /// The L2 norm of all of them, which is infinite or NaN if any is. Waits.
  [[nodiscard]] double norm() const {
    return std::sqrt(
        double{detail::dot_rows(device(), rows(), values(), values()).to_vector().front()});
  }

  void scale(double factor) { assign(detail::scale_rows(device(), rows(), values(), factor)); }

  /// Scales them down to a `norm()` of at most `max_norm`. Does not wait.
  void clip(double max_norm) {
    if (!(max_norm > 0))
      detail::fail("Gradients::clip", "max_norm must be positive, got ", max_norm);
    assign(detail::clip_rows(device(), rows(), values(), max_norm));
  }

  /// Adds those of another batch through the same model.
  Gradients& operator+=(const Gradients& other) {
    state_.parameters().require_same("Gradients", "these gradients", other.state_.parameters(),
                                     "the others");
    const Device own = device();
    detail::Operands<Device> operands("Gradients", own);
    operands.add("the others are", other.device());
    assign(detail::add_rows(own, rows(), values(), other.values()));
    state_.reached.insert(other.state_.reached.begin(), other.state_.reached.end());
    return *this;
  }

 private:
  friend detail::Access;
  static constexpr int width = detail::ParameterIndex::alignment;

  struct State {
    std::shared_ptr<const detail::ParameterIndex> index;
    Flat flat;
    std::set<std::string> reached;

    [[nodiscard]] const detail::ParameterIndex& parameters() const {
      detail::require_unmoved("Gradients", index != nullptr);
      return *index;
    }
  };

  Gradients(std::shared_ptr<const detail::ParameterIndex> index, Flat flat,
            std::set<std::string> reached)
      : state_{std::move(index), std::move(flat), std::move(reached)} {}

  [[nodiscard]] detail::Rows rows() const { return {static_cast<int>(state_.flat.size() / width)}; }
  [[nodiscard]] detail::Matrix<const Sum> values() const { return {state_.flat.data(), width}; }

  void assign(const Tensor<Sum, 2, Device>& values) {
    state_.flat = values.template reshape<1>(state_.flat.shape());
  }

  State state_;
};

}  // namespace spvox
