// The sparse backbone of SECOND and SE-SSD.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "spvox/nn/convolution.hpp"
#include "spvox/ops/voxelize.hpp"

namespace spvox {

struct SpMiddleFHDOptions {
  int in_channels = 4;
  /// The input's grid: the voxelizer's, with one more cell on z.
  Extents<3> shape{41, 1600, 1408};
  /// For the initial parameters.
  std::uint64_t seed = 0;
  /// Output rows of the four strided layers. With all four, the model does not wait.
  std::array<std::optional<int>, 4> capacities{};
};

/// Fourteen convolutions, each with a batch norm and a ReLU, from `in_channels` to 64 channels at
/// an eighth of the resolution. Its keys are the original's, `middle_conv.N.*`.
template <class T, DevicePolicy Device>
class SpMiddleFHD {
 public:
  explicit SpMiddleFHD(const Device& device, const SpMiddleFHDOptions& options = {})
      : options_(options) {
    const auto& capacities = options.capacities;
    add_submanifold(device, 16, 2);
    add_strided(device, 32, 3, 2, 1, capacities[0]);
    add_submanifold(device, 32, 2);
    add_strided(device, 64, 3, 2, 1, capacities[1]);
    add_submanifold(device, 64, 3);
    add_strided(device, 64, 3, 2, {0, 1, 1}, capacities[2]);
    add_submanifold(device, 64, 3);
    add_strided(device, 64, {3, 1, 1}, {2, 1, 1}, 0, capacities[3]);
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

  /// The output as the detection heads take it: `[batch, channels * depth, height, width]`, where
  /// channel `c` at depth `z` is `c * depth + z`.
  [[nodiscard]] static Tensor<T, 4, Device> birds_eye_view(const SparseTensor<T, 3, Device>& y) {
    const Extents<3>& shape = y.shape();
    return y.dense().template reshape<4>(
        {y.batch_size(), std::int64_t{y.channels()} * shape[0], shape[1], shape[2]});
  }

  [[nodiscard]] const SpMiddleFHDOptions& options() const { return options_; }

  /// Runs on the device of `x`. Waits once for each strided layer that builds pairs with no
  /// capacity.
  [[nodiscard]] SparseTensor<T, 3, Device> operator()(const SparseTensor<T, 3, Device>& x) const {
    return (*this)(x, [](const auto&...) {});
  }

  /// Also calls `observe(name, convolution, input, output)` after each convolution's ReLU.
  template <class Observe>
  [[nodiscard]] SparseTensor<T, 3, Device> operator()(SparseTensor<T, 3, Device> x,
                                                      Observe&& observe) const {
    if (x.shape() != options_.shape) {
      detail::fail("SpMiddleFHD", "the input's grid is ", x.shape(), " but the model's is ",
                   options_.shape, "; voxelize with .extra_cells = {0, 0, 1}, or set .shape");
    }
    for (const Stage& stage : stages_) {
      std::visit(
          [&](const auto& conv) {
            auto y = conv(x, {.norm = stage.norm, .activation = ReLU{}});
            observe(stage.conv_name, conv, std::as_const(x), std::as_const(y));
            x = std::move(y);
          },
          stage.conv);
    }
    return x;
  }

  template <DevicePolicy Target>
  [[nodiscard]] SpMiddleFHD<T, Target> to(const Target& target) const {
    SpMiddleFHD<T, Target> copy(target, options_);
    load_state_dict(copy, state_dict(*this, WeightLayout::spconv2), WeightLayout::spconv2);
    return copy;
  }

  template <class Visit>
  void for_each_member(Visit&& visit) {
    for (Stage& stage : stages_) {
      std::visit([&](auto& conv) { visit(stage.conv_name, conv); }, stage.conv);
      visit(stage.norm_name, stage.norm);
    }
  }

 private:
  struct Stage {
    std::string conv_name;
    std::string norm_name;
    std::variant<SubMConv3d<T, Device>, SparseConv3d<T, Device>> conv;
    BatchNorm1d<T, Device> norm;
  };

  void add_submanifold(const Device& device, int channels, int count) {
    for (int i = 0; i < count; ++i) add<SubMConv3d<T, Device>>(device, {.out_channels = channels});
  }

  void add_strided(const Device& device, int channels, const Extents<3>& kernel,
                   const Extents<3>& stride, const Extents<3>& padding,
                   std::optional<int> capacity) {
    add<SparseConv3d<T, Device>>(device, {.out_channels = channels,
                                          .kernel_size = kernel,
                                          .stride = stride,
                                          .padding = padding,
                                          .capacity = capacity});
  }

  template <class Conv>
  void add(const Device& device, typename Conv::Options conv) {
    const std::size_t position = 3 * stages_.size();  // the original counts its ReLUs too
    conv.in_channels =
        stages_.empty() ? options_.in_channels : stages_.back().norm.options().channels;
    conv.bias = false;
    conv.seed = options_.seed << 8 | position;
    stages_.push_back({"middle_conv." + std::to_string(position),
                       "middle_conv." + std::to_string(position + 1),
                       Conv(device, conv),
                       {device, {.channels = conv.out_channels, .eps = 1e-3}}});
  }

  SpMiddleFHDOptions options_;
  std::vector<Stage> stages_;
};

}  // namespace spvox
