// Convolution weights, packed as a device's kernels read them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/detail/backend.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"
#include "spvox/detail/kernel/operands.hpp"
#include "spvox/detail/kernel/pack_weights.hpp"
#include "spvox/detail/kernel/reducers.hpp"

namespace spvox {

template <class T, DevicePolicy Device>
class PackedWeight;

namespace detail {

inline FilterShape checked_filter(std::string_view operation, int taps, int in_channels,
                                  int out_channels, int groups) {
  checked_channels(operation, "in_channels", in_channels);
  checked_channels(operation, "out_channels", out_channels);
  require_at_least(operation, "groups", groups, 1);
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail(operation, "groups must divide in_channels and out_channels, got ", groups, " for ",
         in_channels, " and ", out_channels);
  }
  if (in_channels / groups * out_channels > 1 << 28) {
    fail(operation, in_channels, " by ", out_channels,
         " channels are over 2^28 weights for each tap; use fewer, or more groups");
  }
  return {taps, groups, in_channels / groups, out_channels / groups};
}

/// `[taps, channels]`.
struct DepthwiseLayout {
  FilterShape shape;

  [[nodiscard]] std::int64_t size() const { return offset(shape.taps, 0, 0, 0); }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t offset(int tap, int group, int /*in*/,
                                                      int /*out*/) const {
    return std::int64_t{tap} * shape.groups + group;
  }
};

enum class FilterKernel : std::uint8_t { multiply_windows, reduce_windows };

/// Packed weights, and the kernel that they were packed for.
struct Filter {
  FilterShape shape;
  FilterKernel kernel;
  Buffer<const void> packed;
};

/// `shape` is that of the product.
template <class Types, class Stored, class Device>
Filter pack_filter(const Device& device, const FilterShape& shape,
                   const WeightSource<Stored>& source) {
  using Element = typename FilterLayout<Types, Device>::Element;
  const auto pack = [&]<class Layout>(FilterKernel kernel, const Layout& layout) {
    using Packing = PackWeights<typename Types::Weight, Stored, Element, Layout>;
    return Filter{shape, kernel, run_packing(device, Packing{shape, layout, source})};
  };
  return shape.depthwise()
             ? pack(FilterKernel::reduce_windows, DepthwiseLayout{shape})
             : pack(FilterKernel::multiply_windows, FilterLayout<Types, Device>(shape));
}

template <class Types, class Device>
void apply_filter(const Device& device, const Filter& filter,
                  const ConvProblem<Types, Device>& problem) {
  using Element = typename FilterLayout<Types, Device>::Element;
  const auto* packed = static_cast<const Element*>(filter.packed.get());
  switch (filter.kernel) {
    case FilterKernel::multiply_windows:
      return multiply_windows(device, problem, filter.shape, packed);
    case FilterKernel::reduce_windows:
      return reduce_windows(device, problem, Weighting<Element>{{packed, filter.shape.groups}});
  }
}

/// Reads the weight where it lies if the device can, and else packs it for this one product.
template <class T, class Device>
void apply_given(const Device& device, const GivenWeight<T>& weight,
                 const ConvProblem<TypesOf<T>, Device>& problem) {
  if (!weight.shape.depthwise() && multiply_in_place(device, problem, weight)) return;
  const Filter filter = weight.visit([&](const auto* values) {
    return pack_filter<TypesOf<T>>(device, weight.turned(), weight.source(values));
  });
  apply_filter<TypesOf<T>, Device>(device, filter, problem);
}

template <class T, class Device>
struct WeightState {
  Device device;
  std::vector<std::int64_t> shape;
  /// It holds only its shape if the weight serves one call alone.
  Filter filter;
  /// The weight as it was given, of `T` or else of `Accumulator<T>`.
  Buffer<const void> values;
  bool narrow_values;
  /// Sets `Epilogue::unrounded` for the output and for the input's gradient.
  bool unrounded = false;
  /// For that gradient, if it was packed ahead.
  Filter turned{};

  [[nodiscard]] GivenWeight<T> given(Orientation orientation) const {
    return {filter.shape, orientation, values.get(), narrow_values};
  }

  void apply(const Device& on, Orientation orientation,
             const ConvProblem<TypesOf<T>, Device>& problem) const {
    const Filter& own = orientation == Orientation::forward ? filter : turned;
    if (own.packed) return apply_filter<TypesOf<T>, Device>(on, own, problem);
    apply_given(on, given(orientation), problem);
  }
};

/// If `weight` needs a launch to be packed, that launch also packs it for the way `back`.
template <class T, class Device>
void pack_for_training(WeightState<T, Device>& weight, Orientation back) {
  if (weight.filter.shape.depthwise()) return;
  const GivenWeight<T> given = weight.given(back);
  const auto [forward, turned] = pack_both_ways(weight.device, given);
  weight.filter = {given.shape, FilterKernel::multiply_windows, forward};
  weight.turned = {given.turned(), FilterKernel::multiply_windows, turned};
}

/// Takes the place of `apply_filter` in a layer. It is virtual, so that a program compiles the
/// kernels of int8 only if it asks for them, or copies a layer to another device.
template <class T, class Device>
struct FilterProduct {
  FilterProduct() = default;
  FilterProduct(const FilterProduct&) = default;
  FilterProduct& operator=(const FilterProduct&) = default;
  virtual ~FilterProduct() = default;

  virtual void apply(const Device& device, const Filter& plain,
                     const ConvProblem<TypesOf<T>, Device>& problem) const = 0;

  /// For new weights, or a new range. Null leads back to floating point.
  [[nodiscard]] virtual std::shared_ptr<const FilterProduct> renewed(
      std::string_view /*operation*/, const WeightState<T, Device>& /*weight*/,
      float /*input_range*/) const {
    return nullptr;
  }
};

template <class T, class Device>
const WeightState<T, Device>& weight_state(const PackedWeight<T, Device>& weight) {
  require_unmoved("PackedWeight", Access::state(weight) != nullptr);
  return *Access::state(weight);
}

inline FilterShape filter_of(std::span<const std::int64_t> shape, int groups) {
  constexpr std::string_view name = "pack_weight";
  require_at_least(name, "groups", groups, 1);
  const int out_channels = checked_channels(name, "the weight's first extent", shape.front());
  const std::int64_t depth = checked_channels(name, "the weight's last extent", shape.back());
  const std::int64_t taps = element_count(name, shape) / out_channels / depth;
  if (taps < 1 || taps > max_taps) {
    fail(name, "the kernel must have 1 to ", max_taps, " taps, got the shape ", shape);
  }
  return checked_filter(name, static_cast<int>(taps),
                        checked_channels(name, "in_channels", depth * groups), out_channels,
                        groups);
}

}  // namespace detail

/// A weight in the form that a device's kernels read, for features of `T`; see `pack_weight`.
/// Copies share it, it never changes, and any thread or stream of its device may use it.
template <class T, DevicePolicy Device>
class PackedWeight {
  static_assert(detail::require_feature_type<T>);

 public:
  [[nodiscard]] const Device& device() const { return packed().device; }
  [[nodiscard]] int in_channels() const { return packed().filter.shape.in_channels(); }
  [[nodiscard]] int out_channels() const { return packed().filter.shape.out_channels(); }
  [[nodiscard]] int groups() const { return packed().filter.shape.groups; }

 private:
  friend detail::Access;

  explicit PackedWeight(detail::WeightState<T, Device> state)
      : state_(std::make_shared<const detail::WeightState<T, Device>>(std::move(state))) {}

  [[nodiscard]] const detail::WeightState<T, Device>& packed() const {
    return detail::weight_state(*this);
  }

  std::shared_ptr<const detail::WeightState<T, Device>> state_;
};

namespace detail {

template <class T, class Stored, class Device>
PackedWeight<T, Device> pack_values(const Tensor<const Stored, 1, Device>& values,
                                    std::span<const std::int64_t> shape, int groups) {
  const FilterShape filter = filter_of(shape, groups);
  return Access::make<PackedWeight<T, Device>>(WeightState<T, Device>{
      values.device(),
      {shape.begin(), shape.end()},
      pack_filter<TypesOf<T>>(values.device(), filter, source_of(filter, values.data())),
      {std::make_shared<Tensor<const Stored, 1, Device>>(values), values.data()},
      is_narrow<Stored>});
}

}  // namespace detail

/// Packs `weight`, `[out_channels, kernel..., in_channels / groups]`, for features of `T`. Its
/// values are `T` or `Accumulator<T>`. Runs on its device and does not wait.
///
/// The result shares `weight` without copying it, since the input's gradient reads it again. After
/// the values change, pack them anew.
template <class T, class U, int Rank, class Device>
[[nodiscard]] PackedWeight<T, Device> pack_weight(const Tensor<U, Rank, Device>& weight,
                                                  int groups = 1) {
  using Stored = std::remove_const_t<U>;
  static_assert(Rank >= 2, "spvox: a weight is [out_channels, kernel..., in_channels / groups]");
  static_assert(std::is_same_v<Stored, T> || std::is_same_v<Stored, Accumulator<T>>,
                "spvox: a weight has the feature type or that of its sums; convert it with .cast");
  return detail::pack_values<T, Stored, Device>(weight.template reshape<1>({weight.size()}),
                                                weight.shape(), groups);
}

}  // namespace spvox
