// The U-Nets of MinkowskiEngine's examples and of TorchSparse's SPVNAS.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/models/u_net.hpp"
#include "spvox/nn/linear.hpp"
#include "spvox/state/pretrained.hpp"

namespace spvox {

/// Whose layers and keys a `MinkUNet` has.
enum class MinkUNetOrigin : std::uint8_t {
  /// One 5x5x5 layer first, and `final` last.
  minkowski_engine,
  /// Two 3x3x3 layers first, and `classifier` last.
  torchsparse,
};

/// The defaults give MinkUNet34C. TorchSparse's has two blocks in each stage. The other members are
/// as `SpUNetOptions` has them.
struct MinkUNetOptions {
  int in_channels = 3;
  int classes = 20;
  int base_channels = 32;
  std::vector<int> channels{32, 64, 128, 256, 256, 128, 96, 96};
  std::vector<int> blocks{2, 3, 4, 6, 2, 2, 2, 2};
  MinkUNetOrigin origin = MinkUNetOrigin::minkowski_engine;
  std::uint64_t seed = 0;
  std::vector<int> capacities{};
  double norm_momentum = 0.1;
};

/// Gives scores for the classes on its input's coordinates, which need no grid. Checkpoints expect
/// the indices batch, x, y, z.
template <class T, DevicePolicy Device>
class MinkUNet {
 public:
  using Options = MinkUNetOptions;

  explicit MinkUNet(const Device& device, const Options& options = {})
      : options_(detail::checked_u_net("MinkUNet", options)) {
    using detail::text;
    const bool engine = options.origin == MinkUNetOrigin::minkowski_engine;
    detail::PartMaker<T, Device> make(device, options.in_channels, options.seed,
                                      options.norm_momentum);
    make.eps = BatchNormOptions{}.eps;
    const SubMConvOptions<3> first{.out_channels = options.base_channels,
                                   .kernel_size = engine ? 5 : 3};
    net_.stem.push_back(
        make.unit(engine ? "conv0p1s1" : "stem.0", engine ? "bn0" : "stem.1", first));
    if (!engine) net_.stem.push_back(make.unit("stem.3", "stem.4", first));

    const std::size_t depth = options.channels.size() / 2;
    std::vector<int> skipped;
    for (std::size_t stage = 0; stage < depth; ++stage) {
      skipped.push_back(make.channels);
      MinkowskiConvOptions<3> down{.out_channels = make.channels, .kernel_size = 2, .stride = 2};
      if (!options.capacities.empty()) down.capacity = options.capacities[stage];
      const std::size_t n = stage + 1;
      net_.encoder.push_back(
          {engine ? make.unit(text("conv", n, "p", std::uint64_t{1} << stage % 64, "s2"),
                              text("bn", n), down)
                  : make.unit(text("stage", n, ".0.net"), down)});
      add_blocks(make, net_.encoder.back(), stage, text(engine ? "block" : "stage", n),
                 engine ? 0 : 1);
    }
    for (std::size_t stage = depth; stage < 2 * depth; ++stage) {
      const MinkowskiConvTransposeOptions<3> up{
          .out_channels = options.channels[stage], .kernel_size = 2, .stride = 2};
      const std::string key = text("up", stage - depth + 1);
      net_.decoder.push_back(
          {engine ? make.unit(
                        text("convtr", stage, "p", std::uint64_t{1} << skipped.size() % 64, "s2"),
                        text("bntr", stage), up)
                  : make.unit(key + ".0.net", up)});
      make.channels += skipped.back();
      skipped.pop_back();
      add_blocks(make, net_.decoder.back(), stage, engine ? text("block", stage + 1) : key + ".1",
                 0);
    }
    if (options.classes == 0) return;
    if (engine) {
      final_ =
          make.conv(SubMConvOptions<3>{.out_channels = options.classes, .kernel_size = 1}, true);
    } else {
      classifier_.emplace(device,
                          LinearOptions{make.channels, options.classes, true, ~options.seed});
    }
  }

  /// A model of another device does not compile.
  template <class Other>
  MinkUNet(const MinkUNet<T, Other>& other)
      : MinkUNet(detail::if_same_device<Device, Other, MinkUNet>(other)) {}

  [[nodiscard]] const Options& options() const { return options_; }

  /// As `SpUNet`'s.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] Sparse operator()(const Sparse& x, Observe&& observe = {}) const {
    const Sparse y = net_.run("MinkUNet", observe, x);
    if (final_) return detail::run_observed(observe, "final", *final_, y);
    return classifier_ ? detail::run_observed(observe, "classifier.0", *classifier_, y) : y;
  }

  template <DevicePolicy Target>
  [[nodiscard]] MinkUNet<T, Target> to(const Target& target) const {
    return detail::with_state_of(MinkUNet<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    net_.for_each_member("MinkUNet", visit);
    visit("final", final_);
    visit("classifier.0", classifier_);
  }

 private:
  template <class Stage>
  void add_blocks(detail::PartMaker<T, Device>& make, Stage& to, std::size_t stage,
                  const std::string& key, int first) const {
    constexpr detail::BlockKeys engine{".conv1", ".norm1", ".conv2", ".norm2", ".downsample"};
    constexpr detail::BlockKeys other{".net.0", ".net.1", ".net.3", ".net.4", ".downsample"};
    for (int i = 0; i < options_.blocks[stage]; ++i) {
      to.blocks.push_back(
          make.block(detail::text(key, ".", first + i), options_.channels[stage], false,
                     options_.origin == MinkUNetOrigin::minkowski_engine ? engine : other));
    }
  }

  Options options_;
  detail::UNet<MinkowskiConvOptions, MinkowskiConvTransposeOptions, T, Device> net_;
  std::optional<SubMConv3d<T, Device>> final_;
  std::optional<Linear<T, Device>> classifier_;
};

template <class T, class Device>
struct detail::SavedKeys<MinkUNet<T, Device>> {
  /// SPVNAS saves these layers, and never runs them.
  static constexpr const char* unused = "point_transforms.";
};

}  // namespace spvox
