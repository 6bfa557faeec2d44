// The sparse backbone of SECOND and SE-SSD.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spvox/models/parts.hpp"
#include "spvox/ops/points/voxel_options.hpp"

namespace spvox {

struct SpMiddleFHDOptions {
  int in_channels = 4;
  /// The input's grid: the voxelizer's, with one more cell on z.
  Extents<3> shape{41, 1600, 1408};
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// Output rows of the four strided layers. With all four, the model does not wait.
  std::array<std::optional<int>, 4> capacities{};
  double norm_momentum = 0.01;
};

/// Fourteen convolutions, each with a batch norm and a ReLU, from `in_channels` to 64 channels at
/// an eighth of the resolution. Its keys are the original's, `middle_conv.N.*`.
template <class T, DevicePolicy Device>
class SpMiddleFHD {
  using Strided = SparseConvOptions<3>;
  using Maker = detail::PartMaker<T, Device>;

 public:
  using Options = SpMiddleFHDOptions;

  explicit SpMiddleFHD(const Device& device, const Options& options = {}) : options_(options) {
    Maker make(device, options.in_channels, options.seed, options.norm_momentum);
    int position = 0;
    const auto add_stage = [&](int channels, int layers, Strided strided) {
      std::vector<detail::Unit<SubMConvOptions, T, Device>> units;
      units.reserve(layers);
      for (int i = 0; i < layers; ++i)
        units.push_back(unit_at(position, make, SubMConvOptions<3>{.out_channels = channels}));
      strided.capacity = options.capacities[stages_.size()];
      stages_.push_back({units, unit_at(position, make, strided)});
    };
    add_stage(16, 2, Strided{.out_channels = 32, .stride = 2, .padding = 1});
    add_stage(32, 2, Strided{.out_channels = 64, .stride = 2, .padding = 1});
    add_stage(64, 3, Strided{.out_channels = 64, .stride = 2, .padding = {0, 1, 1}});
    add_stage(64, 3, Strided{.out_channels = 64, .kernel_size = {3, 1, 1}, .stride = {2, 1, 1}});
    plan_ = make.plan;
  }

  /// A model of another device does not compile.
  template <class Other>
  SpMiddleFHD(const SpMiddleFHD<T, Other>& other)
      : SpMiddleFHD(detail::if_same_device<Device, Other, SpMiddleFHD>(other)) {}

  /// The voxels of the KITTI models, on the default `shape`.
  [[nodiscard]] static VoxelOptions kitti_voxels() {
    return {.voxel_size = {0.05F, 0.05F, 0.1F},
            .range_min = {0, -40, -3},
            .range_max = {70.4F, 40, 1},
            .max_points = 5,
            .extra_cells = {0, 0, 1}};
  }

  [[nodiscard]] const Options& options() const { return options_; }

  /// Runs on the device of `x`, and calls `observe(key, convolution, input, output)` after each
  /// convolution and its fused steps. Waits once for each strided layer that builds pairs with no
  /// capacity.
  template <class Sparse, class Observe = detail::Unobserved>
  [[nodiscard]] Sparse operator()(Sparse x, Observe&& observe = {}) const {
    detail::require_unmoved("SpMiddleFHD", !stages_.empty());
    detail::require_grid("SpMiddleFHD", options_.shape, x.shape());
    detail::prepare_pairs(plan_, detail::untyped(x.coordinates()));
    for (const auto& stage : stages_) x = stage.run(observe, std::move(x));
    return x;
  }

  template <DevicePolicy Target>
  [[nodiscard]] SpMiddleFHD<T, Target> to(const Target& target) const {
    return detail::with_state_of(SpMiddleFHD<T, Target>(target, options_), *this);
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    detail::require_unmoved("SpMiddleFHD", !stages_.empty());
    for (auto& stage : stages_) stage.for_each_member(visit);
  }

 private:
  /// Moves `position` on to the next unit's.
  template <template <int> class OptionsFor>
  static detail::Unit<OptionsFor, T, Device> unit_at(int& position, Maker& make,
                                                     const OptionsFor<3>& conv) {
    const auto key = [&](int offset) { return "middle_conv." + std::to_string(position + offset); };
    auto unit = make.template unit<OptionsFor>(key(0), key(1), conv);
    position += 3;  // the original counts its ReLUs too
    return unit;
  }

  Options options_;
  std::vector<detail::PlainStage<T, Device>> stages_;
  detail::PairPlan plan_;
};

}  // namespace spvox
