// Points to voxels to a bird's-eye map, on either device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/library.hpp"
#include "common/seeded_weights.hpp"
#include "frames.hpp"

namespace realtime {

/// Copies share the tensors, so a graph can hold one while the node fills its input.
template <class T, class Device>
class Pipeline {
  using Model = spvox::SpMiddleFHD<T, Device>;

 public:
  explicit Pipeline(const Device& device)
      : model_(seeded_model(device, {4096, 2048, 1024, 1024})),
        points_(device, {most_points}),
        count_(spvox::Tensor<std::int32_t, 1, Device>::zeros(device, {1})),
        map_(device, {1, 128, 64, 64}) {}

  /// A frame that is too large is cut here, and its true size makes `check()` say so.
  void receive(std::span<const Point> frame) const {
    const auto kept = frame.first(std::min<std::size_t>(frame.size(), most_points));
    points_.slice(0, std::ssize(kept)).copy_from(kept);
    count_.copy_from({static_cast<std::int32_t>(frame.size())});
  }

  /// Fills `map()` from the frame last received. Every size is stated, so nothing here waits.
  spvox::Coordinates<3, Device> operator()() const {
    const auto records = spvox::PointRecords(points_, point_layout()).with_count(count_);
    const auto y = model_(spvox::voxelize(records, voxels(most_points)).tensor.template cast<T>());
    spvox::birds_eye_view_into(y, map_);
    return y.coordinates();
  }

  /// The input of a detection head. It could as well be borrowed from TensorRT.
  [[nodiscard]] const spvox::Tensor<T, 4, Device>& map() const { return map_; }

  /// The map of each frame by direct calls, with no capacities.
  [[nodiscard]] static std::vector<std::vector<T>> direct_maps(const Device& device,
                                                               const std::vector<Frame>& frames) {
    const Model model = seeded_model(device, {});
    std::vector<std::vector<T>> maps;
    for (const Frame& frame : frames) {
      const spvox::Tensor<Point, 1, Device> points(device, {std::ssize(frame)}, frame);
      const auto x = spvox::voxelize(spvox::PointRecords(points, point_layout()), voxels({}));
      maps.push_back(spvox::birds_eye_view(model(x.tensor.template cast<T>())).to_vector());
    }
    return maps;
  }

 private:
  static constexpr int most_points = 4096;

  /// KITTI's voxels, over the 25.6 metres ahead.
  static spvox::VoxelOptions voxels(std::optional<int> capacity) {
    spvox::VoxelOptions options = Model::kitti_voxels();
    options.range_min = {0, -12.8F, -3};
    options.range_max = {25.6F, 12.8F, 1};
    options.capacity = capacity;
    return options;
  }

  static Model seeded_model(const Device& device,
                            const std::array<std::optional<int>, 4>& capacities) {
    Model model(device,
                spvox::SpMiddleFHDOptions{.shape = {41, 512, 512}, .capacities = capacities});
    example::amplify_initial_weights(model);
    return model;
  }

  Model model_;
  spvox::Tensor<Point, 1, Device> points_;
  spvox::Tensor<std::int32_t, 1, Device> count_;
  spvox::Tensor<T, 4, Device> map_;
};

}  // namespace realtime
