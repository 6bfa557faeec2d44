// The sparse backbone of CenterPoint, as OpenPCDet has it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spvox/models/parts.hpp"
#include "spvox/ops/points/voxel_options.hpp"
#include "spvox/state/pretrained.hpp"

namespace spvox {

struct VoxelResBackBone8xOptions {
  int in_channels = 5;
  /// The input's grid: the voxelizer's, with one more cell on z.
  Extents<3> shape{41, 1440, 1440};
  /// Whether the convolutions of the residual blocks have a bias. No other has.
  bool block_bias = true;
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// Output rows of the four strided layers. With all four, the model does not wait.
  std::array<std::optional<int>, 4> capacities{};
  double norm_momentum = 0.01;
};

/// Four stages of two residual blocks, from `in_channels` to 128 channels at an eighth of the
/// resolution. Its keys are OpenPCDet's: `conv_input`, `conv1` to `conv4` and `conv_out`.
/// `load_pretrained` also takes mmdetection3d's and CenterPoint's.
template <class T, DevicePolicy Device>
class VoxelResBackBone8x {
  using Maker = detail::PartMaker<T, Device>;

 public:
  using Options = VoxelResBackBone8xOptions;

  explicit VoxelResBackBone8x(const Device& device, const Options& options = {})
      : VoxelResBackBone8x(Maker(device, options.in_channels, options.seed, options.norm_momentum),
                           options) {}

  /// A model of another device does not compile.
  template <class Other>
  VoxelResBackBone8x(const VoxelResBackBone8x<T, Other>& other)
      : VoxelResBackBone8x(detail::if_same_device<Device, Other, VoxelResBackBone8x>(other)) {}

  /// The voxels of the nuScenes models, on the default `shape`.
  [[nodiscard]] static VoxelOptions nuscenes_voxels() {
    return {.voxel_size = {0.075F, 0.075F, 0.2F},
            .range_min = {-54, -54, -5},
            .range_max = {54, 54, 3},
            .max_points = 10,
            .extra_cells = {0, 0, 1}};
  }

  [[nodiscard]] const Options& options() const { return options_; }

  /// Runs on the device of `x`, and calls `observe(key, convolution, input, output)` after each
  /// convolution and its fused steps. The four stages end with `conv1.1.conv2`, `conv2.2.conv2`,
  /// `conv3.2.conv2` and `conv4.2.conv2`. Waits once for each strided layer that builds pairs with
  /// no capacity.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] Sparse operator()(Sparse x, Observe&& observe = {}) const {
    detail::require_grid("VoxelResBackBone8x", options_.shape, x.shape());
    detail::prepare_pairs(plan_, detail::untyped(x.coordinates()));
    x = input_.run(observe, x);
    for (const Stage& stage : stages_) {
      for (const auto& block : stage.blocks) x = block.run(observe, x);
      x = stage.down.run(observe, x);
    }
    return x;
  }

  template <DevicePolicy Target>
  [[nodiscard]] VoxelResBackBone8x<T, Target> to(const Target& target) const {
    return detail::with_state_of(VoxelResBackBone8x<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    input_.for_each_member(visit);
    for (Stage& stage : stages_) {
      for (auto& block : stage.blocks) block.for_each_member(visit);
      stage.down.for_each_member(visit);
    }
  }

 private:
  /// The original puts each strided layer at the start of the next stage.
  struct Stage {
    std::array<detail::ResidualBlock<T, Device>, 2> blocks;
    detail::Unit<SparseConvOptions, T, Device> down;
  };

  VoxelResBackBone8x(Maker make, const Options& options)
      : options_(options),
        input_(make.template unit<SubMConvOptions>("conv_input",
                                                   SubMConvOptions<3>{.out_channels = 16})) {
    using Strided = SparseConvOptions<3>;
    const auto add_stage = [&](const char* first, const char* second, const char* down,
                               Strided strided) {
      strided.capacity = options.capacities[stages_.size()];
      stages_.push_back({{make.block(first, make.channels, options.block_bias),
                          make.block(second, make.channels, options.block_bias)},
                         make.template unit<SparseConvOptions>(down, strided)});
    };
    add_stage("conv1.0", "conv1.1", "conv2.0",
              Strided{.out_channels = 32, .stride = 2, .padding = 1});
    add_stage("conv2.1", "conv2.2", "conv3.0",
              Strided{.out_channels = 64, .stride = 2, .padding = 1});
    add_stage("conv3.1", "conv3.2", "conv4.0",
              Strided{.out_channels = 128, .stride = 2, .padding = {0, 1, 1}});
    add_stage("conv4.1", "conv4.2", "conv_out",
              Strided{.out_channels = 128, .kernel_size = {3, 1, 1}, .stride = {2, 1, 1}});
    plan_ = make.plan;
  }

  Options options_;
  detail::Unit<SubMConvOptions, T, Device> input_;
  std::vector<Stage> stages_;
  detail::PairPlan plan_;
};

template <class T, class Device>
struct detail::SavedKeys<VoxelResBackBone8x<T, Device>> {
  static std::vector<Renaming> renamings() {
    const auto layer = [](int stage, int member) {
      return text("encoder_layers.encoder_layer", stage, ".", member);
    };
    Renaming mmdetection3d;
    Renaming centerpoint;
    for (const int block : {0, 1}) mmdetection3d.add(text("conv1.", block), layer(1, block));
    for (int stage = 2; stage <= 4; ++stage) {
      const std::string key = text("conv", stage, ".");
      mmdetection3d.add(key + "0", layer(stage - 1, 2));
      for (const int i : {0, 1}) {
        mmdetection3d.add(text(key, i + 1), layer(stage, i));
        centerpoint.add(text(key, "0.", i), text(key, i));
        centerpoint.add(text(key, i + 1), text(key, i + 3));
      }
    }
    centerpoint.add("conv_out", "extra_conv");
    return {mmdetection3d, centerpoint};
  }

  static bool may_lack(const std::string& key) {
    return key.ends_with(".conv1.bias") || key.ends_with(".conv2.bias");
  }
};

}  // namespace spvox
