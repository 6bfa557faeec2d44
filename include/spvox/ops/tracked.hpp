// A tensor whose gradient is being recorded, and the one way to record an operation on it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "spvox/ops/gradient.hpp"

namespace spvox {
namespace detail {

/// train/ defines it, so a program without a `Tape` compiles no tracked form.
template <class Sum, class Device>
class Recording;

template <class X>
inline constexpr bool is_tracked = false;
template <class X, class Sum>
inline constexpr bool is_tracked<Tracked<X, Sum>> = true;

template <class X>
concept PlainOrTracked = FeatureRows<X> || is_tracked<X>;

/// The gradient of one tracked tensor so far, flat so that reshapes can share it.
template <class T, class Device>
class Slot {
 public:
  template <int Rank>
  void add(const Tensor<T, Rank, Device>& term) {
    Tensor<T, 1, Device> flat = term.template reshape<1>({term.size()});
    if (sum_ && flat.size() > 0) {
      const auto width = static_cast<int>(term.shape().back());
      Operands<Device> operands("Tape::backward", term.device());
      operands.add("another gradient is", sum_->device());
      const Rows rows{checked_rows("Tape::backward", term.size() / width, "rows")};
      flat = add_rows<T>(term.device(), rows, {sum_->data(), width}, {term.data(), width})
                 .template reshape<1>(flat.shape());
    }
    sum_ = flat;
  }

  [[nodiscard]] const std::optional<Tensor<T, 1, Device>>& sum() const { return sum_; }

 private:
  std::optional<Tensor<T, 1, Device>> sum_;
};

template <class T, int Dim, class Device>
Tensor<T, 2, Device> values_in(const SparseTensor<T, Dim, Device>& x) {
  return x.features();
}

template <class T, int Rank, class Device>
Tensor<T, Rank, Device> values_in(const Tensor<T, Rank, Device>& x) {
  return x;
}

template <class X, class Sum>
struct Trace {
  using Device = typename X::device_type;

  std::shared_ptr<Recording<Sum, Device>> recording;
  /// Null if nothing needs this gradient.
  std::shared_ptr<Slot<typename X::value_type, Device>> slot;
};

template <class X, class Sum>
const Trace<X, Sum>& trace_of(const Tracked<X, Sum>& x) {
  require_unmoved("Tracked", Access::state(x).recording != nullptr);
  return Access::state(x);
}

/// Records an operation with the result `y`. If that is `needed` and gets a gradient, the backward
/// pass calls `step(recording, gradient)`. A step holds plain tensors and slots, never a tracked
/// one, which would keep the recording alive from within.
template <class Y, class Sum, class Device, class Step>
Tracked<Y, Sum> derive(const std::shared_ptr<Recording<Sum, Device>>& recording, Y y, bool needed,
                       const Step& step) {
  recording->require_open();
  Trace<Y, Sum> trace{recording, nullptr};
  if (needed && recording->options.gradients) {
    const auto shape = values_in(y).shape();
    trace.slot = std::make_shared<Slot<typename Y::value_type, Device>>();
    recording->push([slot = trace.slot, shape, step](Recording<Sum, Device>& playing) {
      constexpr int rank = std::tuple_size_v<decltype(shape)>;
      if (const auto& sum = slot->sum()) step(playing, sum->template reshape<rank>(shape));
    });
  }
  return Access::make<Tracked<Y, Sum>>(std::move(y), trace);
}

/// `derive` for one input and no parameters. `back(gradient)` gives the gradient of `x`.
template <class Y, class X, class Sum, class Back>
Tracked<Y, Sum> derive_from(const Tracked<X, Sum>& x, Y y, const Back& back) {
  const auto& [recording, slot] = trace_of(x);
  return derive(
      recording, std::move(y), slot != nullptr,
      [slot = slot, back](auto& /*playing*/, const auto& gradient) { slot->add(back(gradient)); });
}

template <class X, class Y, class Sum>
void require_same_tape(std::string_view operation, const Tracked<X, Sum>& a,
                       const Tracked<Y, Sum>& b) {
  if constexpr (require_same_device<typename X::device_type, typename Y::device_type>) {
    if (trace_of(a).recording == trace_of(b).recording) return;
    fail(operation, "the operands are on different tapes; track the value() of one on the other's");
  }
}

/// Records an operation on two tracked operands. `back(gradient, first)` gives the gradient of one.
template <class Y, class A, class B, class Sum, class Back>
auto derive_from_both(std::string_view operation, const Tracked<A, Sum>& a,
                      const Tracked<B, Sum>& b, Y y, const Back& back) {
  require_same_tape(operation, a, b);
  const std::array slots{trace_of(a).slot, trace_of(b).slot};
  return derive(trace_of(a).recording, std::move(y), slots[0] || slots[1],
                [slots, back](auto& /*playing*/, const auto& gradient) {
                  if (slots[0]) slots[0]->add(back(gradient, true));
                  if (slots[1]) slots[1]->add(back(gradient, false));
                });
}

}  // namespace detail

/// A `SparseTensor` or a `Tensor` on a `Tape`. Layers and functions take it in the place of an `X`,
/// and give a tracked result. `Sum` is the type of the model's parameters.
template <class X, class Sum>
class Tracked {
  using T = typename X::value_type;

 public:
  using value_type = T;
  using device_type = typename X::device_type;

  /// Adds `const` to a dense tensor.
  template <class Writable>
    requires(!std::is_same_v<Writable, X> &&
             std::is_same_v<typename detail::ReadOnly<Writable>::type, X>)
  Tracked(const Tracked<Writable, Sum>& other) : Tracked(other.aliased(X(other.value()))) {}

  /// The plain tensor. What is done with it is not recorded.
  [[nodiscard]] const X& value() const { return value_; }

  /// After the backward pass, for a tensor that was watched or that depends on a parameter. It has
  /// zeros if the loss did not reach it.
  [[nodiscard]] auto gradient() const {
    using Values = typename detail::ReadOnly<decltype(detail::values_in(value_))>::type;
    const auto shape = detail::values_in(value_).shape();
    if (!state_.slot)
      detail::fail("Tracked::gradient", "nothing needed this gradient; use Tape::watch");
    if (!state_.recording->played())
      detail::fail("Tracked::gradient", "there is none yet; call Tape::backward");
    const auto& sum = state_.slot->sum();
    constexpr int rank = std::tuple_size_v<decltype(shape)>;
    return sum ? Values(sum->template reshape<rank>(shape)) : Values::zeros(device(), shape);
  }

  // These are those of `X`.
  [[nodiscard]] const device_type& device() const { return value_.device(); }
  [[nodiscard]] const auto& shape() const { return value_.shape(); }
  [[nodiscard]] const auto& coordinates() const { return value_.coordinates(); }
  [[nodiscard]] const auto& indices() const { return value_.indices(); }
  [[nodiscard]] int channels() const { return value_.channels(); }
  [[nodiscard]] int batch_size() const { return value_.batch_size(); }
  [[nodiscard]] std::int64_t rows() const { return value_.rows(); }
  [[nodiscard]] std::int64_t extent(int axis) const { return value_.extent(axis); }

  /// Throws under a capacity, where sums over the dense rows would take in the unused ones.
  [[nodiscard]] auto features() const {
    if (detail::untyped(coordinates()).rows().device_count) {
      detail::fail("Tracked::features",
                   "the tensor has a capacity, whose unused rows would be trained on; ",
                   "give the layer the sparse tensor itself");
    }
    return aliased(value_.features());
  }

  template <class Features>
  [[nodiscard]] Tracked with_features(const Tracked<Features, Sum>& features) const {
    return features.aliased(value_.with_features(features.value()));
  }

  template <int Rank>
  [[nodiscard]] auto reshape(const Shape<Rank>& shape) const {
    return aliased(value_.template reshape<Rank>(shape));
  }

  template <class U>
  [[nodiscard]] auto cast() const {
    return detail::derive_from(*this, value_.template cast<U>(),
                               [](const auto& gradient) { return gradient.template cast<T>(); });
  }

  [[nodiscard]] auto dense(DenseLayout layout = DenseLayout::channels_first) const {
    return detail::derive_from(*this, value_.dense(layout),
                               [cells = coordinates(), layout](const auto& gradient) {
                                 return dense_backward(cells, layout, gradient);
                               });
  }

 private:
  friend detail::Access;
  template <class, class>
  friend class Tracked;

  Tracked(X value, detail::Trace<X, Sum> trace)
      : value_(std::move(value)), state_(std::move(trace)) {}

  /// The same elements in another form, and so the same gradient.
  template <class Y>
  [[nodiscard]] Tracked<Y, Sum> aliased(Y y) const {
    return {std::move(y), {state_.recording, state_.slot}};
  }

  X value_;
  detail::Trace<X, Sum> state_;
};

}  // namespace spvox
