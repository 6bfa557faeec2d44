// How a whole frame, from points to the backbone's output, scales with its points.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <spvox/spvox.hpp>
#include <string>
#include <unordered_map>

#include "suite.hpp"

namespace bench {

/// Takes its memory from another handle, and notes the most that was in use.
template <class Device>
class PeakMeter : public spvox::Allocator<Device> {
 public:
  explicit PeakMeter(const Device& source) : source_(source) {}

  void* allocate(const Device& /*device*/, std::size_t bytes) override {
    const Block block(source_, {static_cast<std::int64_t>(bytes)});
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(block.data(), block);
    used_ += bytes;
    peak_ = std::max(peak_, used_);
    return block.data();
  }

  void deallocate(const Device& /*device*/, void* memory, std::size_t bytes) noexcept override {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(memory);
    used_ -= bytes;
  }

  /// The most bytes that `work` added to those in use.
  template <class Work>
  double measure(const Work& work) {
    const std::size_t before = peak_ = used_;
    work();
    return static_cast<double>(peak_ - before);
  }

 private:
  using Block = spvox::Tensor<std::byte, 1, Device>;

  Device source_;
  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
  std::size_t used_ = 0;
  std::size_t peak_ = 0;
};

/// One cloud: `copies` of the scan side by side, on a grid that has room for ten.
template <class T, class Device>
auto frame_of(const Device& device, const Points& scan, int copies) {
  constexpr float pitch = 200;  // beyond a LiDAR's reach
  const Points cloud(scan.device(), {copies * scan.extent(0), scan.extent(1)});
  for (int copy = 0; copy < copies; ++copy) {
    const Points part = cloud.slice(copy * scan.extent(0), (copy + 1) * scan.extent(0));
    part.copy_from(scan);
    for (std::int64_t i = 0; i < part.extent(0); ++i)
      part(i, 1) += pitch * static_cast<float>(copy);
  }
  spvox::VoxelOptions options = spvox::SpMiddleFHD<T, Device>::kitti_voxels();
  options.range_min[1] = -pitch / 2;
  options.range_max[1] = 10 * pitch - pitch / 2;
  spvox::SpMiddleFHD<T, Device> model(device, {.shape = {41, 40000, 1408}});
  example::amplify_initial_weights(model);
  return [model, options, points = cloud.to(device)] {
    static_cast<void>(model(spvox::voxelize(points, options).tensor.template cast<T>()));
  };
}

/// Times one scan and ten in turn, so that noise falls on both. `with_allocator(allocator)` makes a
/// handle like the suite's, on its stream.
template <class T, class Device, class MakeHandle>
void add_scaling(const Suite<Device>& suite, const Points& scan, const MakeHandle& with_allocator) {
  const auto body = [=, device = suite.device](benchmark::State& state) {
    const auto peak_bytes = [&](int copies) {
      const auto meter = std::make_shared<PeakMeter<Device>>(device);
      return meter->measure(frame_of<T>(with_allocator(meter), scan, copies));
    };
    const auto one = frame_of<T>(device, scan, 1);
    const auto ten = frame_of<T>(device, scan, 10);
    ten();  // fills the memory pool
    double times[2] = {};
    for ([[maybe_unused]] const auto iteration : state) {
      one();  // fills the cache
      for (int i = 0; i < 10; ++i) times[0] += seconds(device, one) / 10;
      const double time = seconds(device, ten);
      times[1] += time;
      state.SetIterationTime(time);
    }
    const double bytes = peak_bytes(10);
    state.counters["MB"] = bytes / 1e6;
    state.counters["memory_ratio"] = bytes / peak_bytes(1);
    state.counters["time_ratio"] = times[1] / times[0];
  };
  suite.add_timed("ten_times_the_points", body);
}

}  // namespace bench
