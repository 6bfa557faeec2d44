// The pieces that the backbones are made of. Each carries its keys in the original's checkpoints.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "spvox/nn/convolution.hpp"
#include "spvox/sparse/pair_plan.hpp"

namespace spvox::detail {

struct Unobserved {
  template <class... Arguments>
  void operator()(const Arguments&...) const {}
};

/// A convolution and its batch norm. `Sparse` is a sparse tensor, or a tracked one.
template <template <int> class OptionsFor, class T, class Device>
struct Unit {
  std::string conv_key;
  std::string norm_key;
  Convolution<OptionsFor, T, 3, Device> conv;
  BatchNorm1d<T, Device> norm;

  /// Ends with a ReLU, unless `fused` says otherwise. An inverse convolution takes a target.
  template <class Observe, class Sparse, class... Target>
  Sparse run(Observe& observe, const Sparse& x, Fused<Sparse> fused = {.activation = ReLU{}},
             const Target&... target) const {
    static_assert(require_input<T, Device, Sparse>);
    fused.norm = norm;
    Sparse y = conv(x, target..., fused);
    observe(conv_key, conv, x, std::as_const(y));
    return y;
  }

  template <class Visit>
  void for_each_member(Visit& visit) {
    visit(conv_key, conv);
    visit(norm_key, norm);
  }
};

/// Two submanifold units, and a shortcut that a third projects if the widths differ.
template <class T, class Device>
struct ResidualBlock {
  Unit<SubMConvOptions, T, Device> first;
  Unit<SubMConvOptions, T, Device> second;
  std::optional<Unit<SubMConvOptions, T, Device>> projection{};

  template <class Observe, class Sparse>
  Sparse run(Observe& observe, const Sparse& x) const {
    const Sparse y = first.run(observe, x);
    const Sparse shortcut = projection ? projection->run(observe, x, {}) : x;
    return second.run(observe, y, Fused<Sparse>{.residual = shortcut, .activation = ReLU{}});
  }

  template <class Visit>
  void for_each_member(Visit& visit) {
    first.for_each_member(visit);
    second.for_each_member(visit);
    if (projection) projection->for_each_member(visit);
  }
};

/// Makes the parts of one model in the order that they run. Each takes the channels of the one
/// before, and a seed of its own.
template <class T, class Device>
class PartMaker {
 public:
  PartMaker(const Device& device, int in_channels, std::uint64_t seed, double momentum)
      : channels(in_channels), device_(device), seed_(seed << 16), momentum_(momentum) {}

  int channels;
  PairPlan<3> plan;

  template <template <int> class OptionsFor>
  Convolution<OptionsFor, T, 3, Device> conv(OptionsFor<3> options, bool bias) {
    options.in_channels = std::exchange(channels, options.out_channels);
    options.bias = bias;
    options.seed = seed_++;
    const auto geometry = geometry_of(options);
    plan.add(PairStep<3>{geometry.name, geometry.window, geometry.capacity});
    return {device_, options};
  }

  template <template <int> class OptionsFor>
  Unit<OptionsFor, T, Device> unit(const std::string& conv_key, const std::string& norm_key,
                                   const OptionsFor<3>& options, bool bias = false) {
    return {conv_key,
            norm_key,
            conv<OptionsFor>(options, bias),
            {device_, BatchNormOptions{
                          .channels = options.out_channels, .eps = 1e-3, .momentum = momentum_}}};
  }

  /// The members 0 and 1 of the sequence at `key`.
  template <template <int> class OptionsFor>
  Unit<OptionsFor, T, Device> unit(const std::string& key, const OptionsFor<3>& options) {
    return unit<OptionsFor>(key + ".0", key + ".1", options);
  }

  ResidualBlock<T, Device> block(const std::string& key, int width, bool bias) {
    const int in_channels = channels;
    const SubMConvOptions<3> options{.out_channels = width};
    ResidualBlock<T, Device> made{
        unit<SubMConvOptions>(key + ".conv1", key + ".bn1", options, bias),
        unit<SubMConvOptions>(key + ".conv2", key + ".bn2", options, bias)};
    if (in_channels != width) {
      channels = in_channels;
      made.projection = unit<SubMConvOptions>(
          key + ".proj", SubMConvOptions<3>{.out_channels = width, .kernel_size = 1});
    }
    return made;
  }

 private:
  Device device_;
  std::uint64_t seed_;
  double momentum_;
};

/// `copy` with the parameters of `model`.
template <class Copy, class Model>
Copy with_state_of(Copy copy, const Model& model) {
  load_state_dict(copy, state_dict(model, WeightLayout::spconv2), WeightLayout::spconv2);
  return copy;
}

inline void require_grid(std::string_view model, const Extents<3>& expected,
                         const Extents<3>& shape) {
  if (shape == expected) return;
  fail(model, "the input's grid is ", shape, " but the model's is ", expected,
       "; voxelize with .extra_cells = {0, 0, 1}, or set .shape");
}

}  // namespace spvox::detail
