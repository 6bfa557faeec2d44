// A tensor that is trained and saved, and belongs to no layer.
#pragma once

#include <cstdint>

#include "spvox/nn/layer_parts.hpp"

namespace spvox {

/// It starts uniform in `value ± spread`.
template <int Rank>
struct ParameterOptions {
  Shape<Rank> shape{};
  double value = 0;
  double spread = 0;
  std::uint64_t seed = 0;
};

/// As PyTorch's `nn.Parameter`: its key is the name that its model gives it, with nothing added.
template <class T, int Rank, DevicePolicy Device>
class Parameter : public detail::Stateful {
  static_assert(detail::require_feature_type<T>);
  using Sum = Accumulator<T>;

 public:
  using Options = ParameterOptions<Rank>;
  using Weight = Tensor<const Sum, Rank, Device>;

  Parameter(const Device& device, const Options& options)
      : options_(options), weight_(initial(device, options)) {}

  /// A parameter of another device does not compile.
  template <class Other>
  Parameter(const Parameter<T, Rank, Other>& other)
      : Parameter(detail::if_same_device<Device, Other, Parameter>(other)) {}

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Weight& weight() const { return weight_; }

  /// Copies `weight`.
  void set_weight(const Weight& weight) {
    weight_ = detail::replacement("Parameter", "weight", weight_, weight);
  }

  template <DevicePolicy Target>
  [[nodiscard]] Parameter<T, Rank, Target> to(const Target& target) const {
    return detail::with_tensors_of(Parameter<T, Rank, Target>(target, options_), *this);
  }

  /// Its values in `T`, for use with `x`: if that is tracked, they are on its tape.
  template <class X>
  [[nodiscard]] auto beside(const X& x) const {
    if constexpr (detail::require_same_device<Device, typename X::device_type>) {
      detail::require_unmoved("Parameter", weight_.size() > 0);
      Tensor<T, Rank, Device> values = weight_.template cast<T>();
      if constexpr (detail::is_tracked<X>) {
        const auto& recording = detail::trace_of(x).recording;
        recording->require_open();
        recording->require_member(*this);
        return detail::derive(recording, values, true,
                              [weight = weight_](auto& playing, const auto& gradient) {
                                playing.add(weight, gradient.template cast<Sum>());
                              });
      } else {
        return values;
      }
    }
  }

 private:
  friend detail::Stateful;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    visit({""}, weight_);
  }

  static Weight initial(const Device& device, const Options& options) {
    const std::int64_t count = detail::element_count("Parameter", options.shape);
    if (count == 0) detail::fail("Parameter", "the shape must hold a value, got ", options.shape);
    auto values = detail::Random(options.seed).uniform<Sum>(count, options.spread);
    for (Sum& value : values) value += static_cast<Sum>(options.value);
    return {device, options.shape, values};
  }

  Options options_;
  Weight weight_;
};

}  // namespace spvox
