// VoxelNeXt, a detector that is sparse from its voxels to its boxes, as OpenPCDet has it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/detail/ops/overlay.hpp"
#include "spvox/models/voxel_res_backbone8x.hpp"
#include "spvox/ops/boxes/decode.hpp"

namespace spvox {

/// The defaults are those for nuScenes.
struct VoxelNeXtOptions {
  int in_channels = 5;
  /// The input's grid: the voxelizer's, with one more cell on z.
  Extents<3> shape{41, 1440, 1440};
  /// The number of classes in each head.
  std::vector<int> classes{1, 2, 2, 1, 2, 2};
  /// That of the first convolution of each branch.
  int head_kernel_size = 1;
  /// Whether the heads have the branch `vel`.
  bool velocity = true;
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// Output rows of the five strided layers, of the sum seen from above, and of `conv_out`. With
  /// all seven, the model does not wait.
  std::array<std::optional<int>, 7> capacities{};
  double norm_momentum = 0.01;
};

/// Gives a `BoxHead` for each group of classes, on cells of eight voxels a side; `decode_boxes`
/// takes them. Its keys are the whole detector's: `backbone_3d` and `dense_head`.
template <class T, DevicePolicy Device>
class VoxelNeXt {
  using Maker = detail::PartMaker<T, Device>;

 public:
  using Options = VoxelNeXtOptions;

  explicit VoxelNeXt(const Device& device, const Options& options = {})
      : VoxelNeXt(Maker(device, options.in_channels, options.seed, options.norm_momentum),
                  options) {}

  /// A model of another device does not compile.
  template <class Other>
  VoxelNeXt(const VoxelNeXt<T, Other>& other)
      : VoxelNeXt(detail::if_same_device<Device, Other, VoxelNeXt>(other)) {}

  /// The voxels of the nuScenes models, on the default `shape`.
  [[nodiscard]] static VoxelOptions nuscenes_voxels() {
    return VoxelResBackBone8x<T, Device>::nuscenes_voxels();
  }

  [[nodiscard]] const Options& options() const { return options_; }

  /// Runs on the device of `x`, and calls `observe(key, convolution, input, output)` after each
  /// convolution and its fused steps. Waits once for each of the seven capacities that is absent.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] auto operator()(Sparse x, Observe&& observe = {}) const {
    detail::require_unmoved("VoxelNeXt", !stages_.empty());
    detail::require_grid("VoxelNeXt", options_.shape, x.shape());
    detail::prepare_pairs(plan_, detail::untyped(x.coordinates()));
    x = input_.run(observe, x);
    std::array last_three{x, x, x};
    for (const Stage& stage : stages_) {
      if (stage.down) x = stage.down->run(observe, x);
      for (const auto& block : stage.blocks) x = block.run(observe, x);
      last_three = {last_three[1], last_three[2], x};
    }
    constexpr std::array<detail::Projection, 3> from_above{
        {{{1, 2}, {1, 1}}, {{1, 2}, {2, 2}}, {{1, 2}, {4, 4}}}};
    auto y = detail::overlay<2>("VoxelNeXt", last_three, from_above, options_.capacities[5]);
    y = shared_.run(observe, spread_.run(observe, y));

    std::vector<BoxHead<decltype(y)>> heads;
    for (const std::vector<Branch>& branches : heads_) {
      const auto run = [&](std::size_t branch) { return branches[branch].run(observe, y); };
      heads.push_back({run(0), run(1), run(2), run(3), run(4)});
      if (options_.velocity) heads.back().vel = run(5);
    }
    return heads;
  }

  template <DevicePolicy Target>
  [[nodiscard]] VoxelNeXt<T, Target> to(const Target& target) const {
    return detail::with_state_of(VoxelNeXt<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    input_.for_each_member(visit);
    for (Stage& stage : stages_) {
      if (stage.down) stage.down->for_each_member(visit);
      for (auto& block : stage.blocks) block.for_each_member(visit);
    }
    spread_.for_each_member(visit);
    shared_.for_each_member(visit);
    for (std::vector<Branch>& branches : heads_) {
      for (Branch& branch : branches) {
        branch.hidden.for_each_member(visit);
        visit(branch.key, branch.last);
      }
    }
  }

 private:
  static constexpr int width = 128;

  struct Stage {
    std::optional<detail::Unit<SparseConvOptions, T, Device>> down;
    std::array<detail::ResidualBlock<T, Device>, 2> blocks;
  };

  struct Branch {
    detail::Unit<SubMConvOptions, T, Device, 2> hidden;
    std::string key;
    SubMConv2d<T, Device> last;

    template <class Observe, class Sparse>
    Sparse run(Observe& observe, const Sparse& x) const {
      return detail::run_observed(observe, key, last, hidden.run(observe, x));
    }
  };

  VoxelNeXt(Maker make, const Options& options)
      : options_(options),
        input_(make.template unit<SubMConvOptions>("backbone_3d.conv_input",
                                                   SubMConvOptions<3>{.out_channels = 16})),
        stages_(make_stages(make, options)),
        spread_(make.template unit<SparseConvOptions>(
            "backbone_3d.conv_out",
            SparseConvOptions<2>{
                .out_channels = width, .padding = 1, .capacity = options.capacities[6]})),
        shared_(head_unit(make, "backbone_3d.shared_conv", 3)),
        plan_(make.plan) {
    detail::check_capacity_option("VoxelNeXt", options.capacities[5]);
    detail::require_at_least("VoxelNeXt", "the number of heads", std::ssize(options.classes), 1);
    for (const int classes : options.classes) {
      const std::string head = detail::text("dense_head.heads_list.", heads_.size(), ".");
      std::vector<Branch>& branches = heads_.emplace_back();
      const auto add_branch = [&](const char* name, int channels) {
        make.channels = width;
        branches.push_back(
            {head_unit(make, head + name + ".0", options.head_kernel_size), head + name + ".1",
             make.template conv<SubMConvOptions>(
                 SubMConvOptions<2>{.out_channels = channels, .kernel_size = 1}, true)});
      };
      add_branch("hm", detail::checked_channels("VoxelNeXt", "classes", classes));
      add_branch("center", 2);
      add_branch("center_z", 1);
      add_branch("dim", 3);
      add_branch("rot", 2);
      if (options.velocity) add_branch("vel", 2);
    }
  }

  static std::vector<Stage> make_stages(Maker& make, const Options& options) {
    std::vector<Stage> stages;
    for (const int channels : {16, 32, 64, width, width, width}) {
      const std::string key = detail::text("backbone_3d.conv", stages.size() + 1, ".");
      std::optional<detail::Unit<SparseConvOptions, T, Device>> down;
      if (!stages.empty()) {
        down = make.template unit<SparseConvOptions>(
            key + "0", SparseConvOptions<3>{.out_channels = channels,
                                            .stride = 2,
                                            .padding = 1,
                                            .capacity = options.capacities[stages.size() - 1]});
      }
      stages.push_back({down,
                        {make.block(key + (down ? "1" : "0"), channels, true),
                         make.block(key + (down ? "2" : "1"), channels, true)}});
    }
    return stages;
  }

  /// From here on the convolutions have a bias, and the norms PyTorch's default `eps`.
  static detail::Unit<SubMConvOptions, T, Device, 2> head_unit(Maker& make, const std::string& key,
                                                               int kernel_size) {
    make.eps = BatchNormOptions{}.eps;
    return make.template unit<SubMConvOptions>(
        key + ".0", key + ".1",
        SubMConvOptions<2>{.out_channels = width, .kernel_size = kernel_size}, true);
  }

  Options options_;
  detail::Unit<SubMConvOptions, T, Device> input_;
  std::vector<Stage> stages_;
  detail::Unit<SparseConvOptions, T, Device, 2> spread_;
  detail::Unit<SubMConvOptions, T, Device, 2> shared_;
  std::vector<std::vector<Branch>> heads_;
  detail::PairPlan plan_;
};

}  // namespace spvox
