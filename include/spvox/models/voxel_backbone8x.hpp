// The sparse backbone of SECOND and PV-RCNN, as OpenPCDet has it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/models/sp_middle_fhd.hpp"
#include "spvox/state/pretrained.hpp"

namespace spvox {

struct VoxelBackBone8xOptions {
  int in_channels = 4;
  /// The input's grid: the voxelizer's, with one more cell on z.
  Extents<3> shape{41, 1600, 1408};
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// Output rows of the four strided layers. With all four, the model does not wait.
  std::array<std::optional<int>, 4> capacities{};
  double norm_momentum = 0.01;
};

/// Twelve convolutions, each with a batch norm and a ReLU, from `in_channels` to 128 channels at an
/// eighth of the resolution. Its keys are OpenPCDet's: `conv_input`, `conv1` to `conv4` and
/// `conv_out`. `load_pretrained` also takes mmdetection3d's.
template <class T, DevicePolicy Device>
class VoxelBackBone8x {
 public:
  using Options = VoxelBackBone8xOptions;

  explicit VoxelBackBone8x(const Device& device, const Options& options = {}) : options_(options) {
    using Strided = SparseConvOptions<3>;
    detail::PartMaker<T, Device> make(device, options.in_channels, options.seed,
                                      options.norm_momentum);
    const auto add_stage = [&](const char* first, const char* second, int width, const char* down,
                               Strided strided) {
      const SubMConvOptions<3> layer{.out_channels = width};
      strided.capacity = options.capacities[stages_.size()];
      stages_.push_back({{make.template unit<SubMConvOptions>(first, layer),
                          make.template unit<SubMConvOptions>(second, layer)},
                         make.template unit<SparseConvOptions>(down, strided)});
    };
    add_stage("conv_input", "conv1.0", 16, "conv2.0", Strided{0, 32, 3, 2, 1});
    add_stage("conv2.1", "conv2.2", 32, "conv3.0", Strided{0, 64, 3, 2, 1});
    add_stage("conv3.1", "conv3.2", 64, "conv4.0", Strided{0, 64, 3, 2, {0, 1, 1}});
    add_stage("conv4.1", "conv4.2", 64, "conv_out", Strided{0, 128, {3, 1, 1}, {2, 1, 1}});
    plan_ = make.plan;
  }

  /// A model of another device does not compile.
  template <class Other>
  VoxelBackBone8x(const VoxelBackBone8x<T, Other>& other)
      : VoxelBackBone8x(detail::if_same_device<Device, Other, VoxelBackBone8x>(other)) {}

  /// The voxels of the KITTI models, on the default `shape`.
  [[nodiscard]] static VoxelOptions kitti_voxels() {
    return SpMiddleFHD<T, Device>::kitti_voxels();
  }

  [[nodiscard]] const Options& options() const { return options_; }

  /// As `SpMiddleFHD`'s. The four stages end with `conv1.0.0`, `conv2.2.0`, `conv3.2.0` and
  /// `conv4.2.0`.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] Sparse operator()(Sparse x, Observe&& observe = {}) const {
    detail::require_unmoved("VoxelBackBone8x", !stages_.empty());
    detail::require_grid("VoxelBackBone8x", options_.shape, x.shape());
    detail::prepare_pairs(plan_, detail::untyped(x.coordinates()));
    for (const auto& stage : stages_) x = stage.run(observe, std::move(x));
    return x;
  }

  template <DevicePolicy Target>
  [[nodiscard]] VoxelBackBone8x<T, Target> to(const Target& target) const {
    return detail::with_state_of(VoxelBackBone8x<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    detail::require_unmoved("VoxelBackBone8x", !stages_.empty());
    for (auto& stage : stages_) stage.for_each_member(visit);
  }

 private:
  Options options_;
  std::vector<detail::PlainStage<T, Device>> stages_;
  detail::PairPlan plan_;
};

template <class T, class Device>
struct detail::SavedKeys<VoxelBackBone8x<T, Device>> {
  static std::vector<Renaming> renamings() {
    Renaming mmdetection3d;
    for (int stage = 1; stage <= 4; ++stage)
      mmdetection3d.add(text("conv", stage), text("encoder_layers.encoder_layer", stage));
    return {mmdetection3d};
  }
};

}  // namespace spvox
