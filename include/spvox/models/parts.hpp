// The pieces that the backbones are made of. Each carries its keys in the original's checkpoints.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/cells/pair_plan.hpp"
#include "spvox/nn/convert.hpp"

namespace spvox::detail {

struct Unobserved {
  template <class... Arguments>
  void operator()(const Arguments&...) const {}
};

template <class Observe, class Layer, class Sparse>
Sparse run_observed(Observe& observe, const std::string& key, const Layer& layer, const Sparse& x) {
  Sparse y = layer(x);
  observe(key, layer, x, std::as_const(y));
  return y;
}

/// A convolution and its batch norm. `Sparse` is a sparse tensor, or a tracked one.
template <template <int> class OptionsFor, class T, class Device, int Dim = 3>
struct Unit {
  std::string conv_key;
  std::string norm_key;
  Convolution<OptionsFor, T, Dim, Device> conv;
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

/// Submanifold units, and then a strided one.
template <class T, class Device>
struct PlainStage {
  std::vector<Unit<SubMConvOptions, T, Device>> units;
  Unit<SparseConvOptions, T, Device> down;

  template <class Observe, class Sparse>
  Sparse run(Observe& observe, Sparse x) const {
    for (const auto& unit : units) x = unit.run(observe, x);
    return down.run(observe, x);
  }

  template <class Visit>
  void for_each_member(Visit& visit) {
    for (auto& unit : units) unit.for_each_member(visit);
    down.for_each_member(visit);
  }
};

struct BlockKeys {
  const char* first = ".conv1";
  const char* first_norm = ".bn1";
  const char* second = ".conv2";
  const char* second_norm = ".bn2";
  const char* projection = ".proj";
};

/// Makes the parts of one model in the order that they run. Each takes the channels of the one
/// before, and a seed of its own.
template <class T, class Device>
class PartMaker {
 public:
  PartMaker(const Device& device, int in_channels, std::uint64_t seed, double momentum)
      : channels(in_channels), device_(device), seed_(seed << 16), momentum_(momentum) {}

  int channels;
  double eps = 1e-3;
  PairPlan plan;

  template <template <int> class OptionsFor, int Dim>
  Convolution<OptionsFor, T, Dim, Device> conv(OptionsFor<Dim> options, bool bias) {
    options.in_channels = std::exchange(channels, options.out_channels);
    options.bias = bias;
    options.seed = seed_++;
    if constexpr (Dim == 3 && std::is_base_of_v<PairStep, decltype(geometry_of(options))>)
      plan.add(geometry_of(options));
    return {device_, options};
  }

  template <template <int> class OptionsFor, int Dim>
  Unit<OptionsFor, T, Device, Dim> unit(const std::string& conv_key, const std::string& norm_key,
                                        const OptionsFor<Dim>& options, bool bias = false) {
    return {conv_key,
            norm_key,
            conv<OptionsFor>(options, bias),
            {device_, BatchNormOptions{
                          .channels = options.out_channels, .eps = eps, .momentum = momentum_}}};
  }

  /// The members 0 and 1 of the sequence at `key`.
  template <template <int> class OptionsFor, int Dim>
  Unit<OptionsFor, T, Device, Dim> unit(const std::string& key, const OptionsFor<Dim>& options) {
    return unit<OptionsFor>(key + ".0", key + ".1", options);
  }

  ResidualBlock<T, Device> block(const std::string& key, int width, bool bias,
                                 const BlockKeys& keys = {}) {
    const int in_channels = channels;
    const SubMConvOptions<3> options{.out_channels = width};
    ResidualBlock<T, Device> made{
        unit<SubMConvOptions>(key + keys.first, key + keys.first_norm, options, bias),
        unit<SubMConvOptions>(key + keys.second, key + keys.second_norm, options, bias)};
    if (in_channels != width) {
      channels = in_channels;
      made.projection = unit<SubMConvOptions>(
          key + keys.projection, SubMConvOptions<3>{.out_channels = width, .kernel_size = 1});
    }
    return made;
  }

 private:
  Device device_;
  std::uint64_t seed_;
  double momentum_;
};

inline void require_grid(std::string_view model, const Extents<3>& expected,
                         const Extents<3>& shape) {
  if (shape == expected) return;
  fail(model, "the input's grid is ", shape, " but the model's is ", expected,
       "; voxelize with .extra_cells = {0, 0, 1}, or set .shape");
}

}  // namespace spvox::detail
