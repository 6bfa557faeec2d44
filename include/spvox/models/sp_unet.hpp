// The sparse U-Net of Pointcept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/models/u_net.hpp"

namespace spvox {

struct SpUNetOptions {
  int in_channels = 4;
  /// With 0, there is no `final` layer, and the output has the last of `channels`.
  int classes = 19;
  /// After the first convolution.
  int base_channels = 32;
  /// The width of each stage on the way down, and then on the way up.
  std::vector<int> channels{32, 64, 128, 256, 256, 128, 96, 96};
  /// The residual blocks in each of those stages.
  std::vector<int> blocks{2, 3, 4, 6, 2, 2, 2, 2};
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// None, or the output rows of each strided layer. With them, the model does not wait.
  std::vector<int> capacities{};
  double norm_momentum = 0.01;
};

/// Gives scores for the classes on its input's coordinates. Its keys are the original's:
/// `conv_input`, `down`, `enc`, `up`, `dec` and `final`.
///
/// Pointcept's checkpoints expect `AxisOrder::xyz`. Each stage halves the grid and drops a last odd
/// cell, so leave empty cells at the upper ends.
template <class T, DevicePolicy Device>
class SpUNet {
  using Maker = detail::PartMaker<T, Device>;
  using Blocks = std::vector<detail::ResidualBlock<T, Device>>;

 public:
  using Options = SpUNetOptions;

  explicit SpUNet(const Device& device, const Options& options = {})
      : SpUNet(Maker(device, options.in_channels, options.seed, options.norm_momentum), options) {}

  /// A model of another device does not compile.
  template <class Other>
  SpUNet(const SpUNet<T, Other>& other)
      : SpUNet(detail::if_same_device<Device, Other, SpUNet>(other)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  /// Runs on the device of `x`, and calls `observe(key, convolution, input, output)` after each
  /// convolution and its fused steps. Waits once for each strided layer that builds pairs with no
  /// capacity.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] Sparse operator()(Sparse x, Observe&& observe = {}) const {
    detail::prepare_pairs(plan_, detail::untyped(x.coordinates()));
    x = net_.run("SpUNet", observe, std::move(x));
    return final_ ? detail::run_observed(observe, "final", *final_, x) : x;
  }

  template <DevicePolicy Target>
  [[nodiscard]] SpUNet<T, Target> to(const Target& target) const {
    return detail::with_state_of(SpUNet<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    net_.for_each_member("SpUNet", visit);
    visit("final", final_);
  }

 private:
  SpUNet(Maker make, const Options& options) : options_(detail::checked_u_net("SpUNet", options)) {
    net_.stem.push_back(make.unit(
        "conv_input", SubMConvOptions<3>{.out_channels = options.base_channels, .kernel_size = 5}));
    const std::size_t depth = options.channels.size() / 2;
    const auto blocks_of = [&](const std::string& key, std::size_t stage) {
      Blocks blocks;
      blocks.reserve(options.blocks[stage]);
      for (int i = 0; i < options.blocks[stage]; ++i) {
        blocks.push_back(
            make.block(key + ".block" + std::to_string(i), options.channels[stage], false));
      }
      return blocks;
    };

    std::vector<int> skipped;
    for (std::size_t level = 0; level < depth; ++level) {
      skipped.push_back(make.channels);
      SparseConvOptions<3> down{
          .out_channels = options.channels[level], .kernel_size = 2, .stride = 2};
      if (!options.capacities.empty()) down.capacity = options.capacities[level];
      const std::string number = std::to_string(level);
      net_.encoder.push_back({make.template unit<SparseConvOptions>("down." + number, down),
                              blocks_of("enc." + number, level)});
    }
    for (std::size_t stage = depth; stage < 2 * depth; ++stage) {
      const std::size_t level = 2 * depth - 1 - stage;
      const std::string number = std::to_string(level);
      const auto up = make.template unit<SparseInverseConvOptions>(
          "up." + number,
          SparseInverseConvOptions<3>{.out_channels = options.channels[stage], .kernel_size = 2});
      make.channels += skipped[level];
      net_.decoder.push_back({up, blocks_of("dec." + number, stage)});
    }
    if (options.classes > 0) {
      final_ = make.template conv<SubMConvOptions>(
          SubMConvOptions<3>{.out_channels = options.classes, .kernel_size = 1}, true);
    }
    plan_ = make.plan;
  }

  Options options_;
  detail::UNet<SparseConvOptions, SparseInverseConvOptions, T, Device> net_;
  std::optional<SubMConv3d<T, Device>> final_;
  detail::PairPlan plan_;
};

}  // namespace spvox
