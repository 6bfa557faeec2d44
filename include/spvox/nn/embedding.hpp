// A table of learned rows.
#pragma once

#include <cstdint>

#include "spvox/nn/layer_parts.hpp"
#include "spvox/ops/rows/gather_rows.hpp"

namespace spvox {

struct EmbeddingOptions {
  int rows = 0;
  int channels = 0;
  /// For the initial table, which is standard normal and the same on both devices.
  std::uint64_t seed = 0;
};

template <class T, DevicePolicy Device>
class Embedding : public detail::Stateful {
  static_assert(detail::require_feature_type<T>);
  using Sum = Accumulator<T>;

 public:
  using Options = EmbeddingOptions;
  /// `[rows, channels]`.
  using Weight = Tensor<const Sum, 2, Device>;

  Embedding(const Device& device, const Options& options)
      : options_(options), weight_(initial(device, options)) {}

  /// A layer of another device does not compile.
  template <class Other>
  Embedding(const Embedding<T, Other>& other)
      : Embedding(detail::if_same_device<Device, Other, Embedding>(other)) {}

  [[nodiscard]] const Device& device() const { return weight_.device(); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Weight& weight() const { return weight_; }

  /// Copies `weight`.
  void set_weight(const Weight& weight) {
    weight_ = detail::replacement("Embedding", "weight", weight_, weight);
  }

  template <DevicePolicy Target>
  [[nodiscard]] Embedding<T, Target> to(const Target& target) const {
    return detail::with_tensors_of(Embedding<T, Target>(target, options_), *this);
  }

  /// `gather_rows(weight(), indices)` in `T`. Waits once, to check the indices.
  template <class Index, int Rank, class Other>
  [[nodiscard]] Tensor<T, Rank + 1, Device> operator()(
      const Tensor<Index, Rank, Other>& indices) const {
    if constexpr (detail::require_same_device<Device, Other>) {
      detail::require_unmoved("Embedding", weight_.size() > 0);
      return detail::gather_rows_as<T>("Embedding", weight_, indices);
    }
  }

  template <class X, class S>
  [[nodiscard]] auto operator()(const Tracked<X, S>& indices) const {
    const auto& recording = detail::trace_of(indices).recording;
    auto y = detail::derive(
        recording, (*this)(indices.value()), true,
        [layer = *this, rows = indices.value()](auto& playing, const auto& gradient) {
          playing.add(layer.weight(), backward(layer, rows, gradient));
        });
    recording->require_member(*this);
    return y;
  }

 private:
  friend detail::Stateful;

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    visit({"weight"}, weight_);
  }

  static Weight initial(const Device& device, const Options& options) {
    detail::require_at_least("Embedding", "rows", options.rows, 1);
    const std::int64_t rows = detail::checked_rows("Embedding", options.rows, "rows");
    const int channels = detail::checked_channels("Embedding", "channels", options.channels);
    return {device, {rows, channels}, detail::Random(options.seed).normal<Sum>(rows * channels)};
  }

  Options options_;
  Weight weight_;
};

/// That of the weight. Waits once, to check the indices.
template <class T, class Device, class Index, int Rank, class Other>
[[nodiscard]] Tensor<Accumulator<T>, 2, Device> backward(
    const Embedding<T, Device>& layer, const Tensor<Index, Rank, Other>& indices,
    const std::type_identity_t<Tensor<const T, Rank + 1, Device>>& gradient) {
  if constexpr (detail::require_same_device<Device, Other>) {
    return detail::gather_rows_backward_as<Accumulator<T>>("Embedding", layer.weight(), indices,
                                                           gradient);
  }
}

}  // namespace spvox
