// How a whole frame, from points to a model's output, scales with its points.
#pragma once

#include <algorithm>
#include <functional>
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

inline constexpr float pitch = 200;  // beyond a LiDAR's reach

/// One cloud of `copies` of the scan.
inline Points side_by_side(const Points& scan, int copies) {
  const Points cloud(scan.device(), {copies * scan.extent(0), scan.extent(1)});
  for (int copy = 0; copy < copies; ++copy) {
    const Points part = cloud.slice(copy * scan.extent(0), (copy + 1) * scan.extent(0));
    part.copy_from(scan);
    for (std::int64_t i = 0; i < part.extent(0); ++i)
      part(i, 1) += pitch * static_cast<float>(copy);
  }
  return cloud;
}

/// On a grid that has room for ten scans.
template <class T, class Device>
std::function<void()> backbone_frame(const Device& device, const Points& cloud) {
  spvox::VoxelOptions options = spvox::SpMiddleFHD<T, Device>::kitti_voxels();
  options.range_min[1] = -pitch / 2;
  options.range_max[1] = 10 * pitch - pitch / 2;
  spvox::SpMiddleFHD<T, Device> model(device, {.shape = {41, 40000, 1408}});
  example::amplify_initial_weights(model);
  return [model, options, points = cloud.to(device)] {
    static_cast<void>(model(spvox::voxelize(points, options).tensor.template cast<T>()));
  };
}

/// MinkUNet34C or SpUNet, from the indices of 5 cm voxels on.
template <class T, class Device>
std::function<void()> u_net_frame(const Device& device, const Points& cloud, bool minkowski) {
  const auto voxels = spvox::voxelize(
      cloud.to(device), spvox::VoxelOptions{.voxel_size = {0.05F, 0.05F, 0.05F},
                                            .range_min = {-pitch / 2, -pitch / 2, -40},
                                            .range_max = {pitch / 2, 10 * pitch, 40},
                                            .max_voxels = 1 << 24,
                                            .axis_order = spvox::AxisOrder::xyz});
  const auto x = voxels.tensor.template cast<T>();
  using Sparse = spvox::SparseTensor<T, 3, Device>;
  if (minkowski) {
    return [x, model = spvox::MinkUNet<T, Device>(device, {x.channels(), 20})] {
      static_cast<void>(model(Sparse(x.features(), {x.indices(), spvox::NoGrid<3>{}})));
    };
  }
  return [x, model = spvox::SpUNet<T, Device>(device, {x.channels(), 20})] {
    static_cast<void>(model(Sparse(x.features(), x.indices(), x.shape())));
  };
}

/// Times one scan and ten in turn, so that noise falls on both. `with_allocator(allocator)` makes a
/// handle like the suite's, on its stream.
template <class Device, class MakeHandle, class MakeFrame>
void add_ten_times(const Suite<Device>& suite, const std::string& title, const Points& scan,
                   const MakeHandle& with_allocator, const MakeFrame& frame_of) {
  const auto body = [=, device = suite.device](benchmark::State& state) {
    const auto peak_bytes = [&](int copies) {
      const auto meter = std::make_shared<PeakMeter<Device>>(device);
      return meter->measure(frame_of(with_allocator(meter), side_by_side(scan, copies)));
    };
    const auto one = frame_of(device, scan);
    const auto ten = frame_of(device, side_by_side(scan, 10));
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
  suite.add_timed(title, body);
}

template <class T, class Device, class MakeHandle>
void add_scaling(const Suite<Device>& suite, const Points& scan, const MakeHandle& with_allocator) {
  add_ten_times(suite, "ten_times_the_points", scan, with_allocator, backbone_frame<T, Device>);
  add_ten_times(suite, "minkunet/ten_times", scan, with_allocator,
                [](const Device& device, const Points& cloud) {
                  return u_net_frame<T>(device, cloud, true);
                });
  suite.add_timed("minkunet/over_spunet", [scan, device = suite.device](benchmark::State& state) {
    const std::function<void()> frames[] = {u_net_frame<T>(device, scan, true),
                                            u_net_frame<T>(device, scan, false)};
    for (const auto& frame : frames) frame();
    double times[2] = {};
    for ([[maybe_unused]] const auto iteration : state) {
      const double time = seconds(device, frames[0]);
      times[0] += time;
      times[1] += seconds(device, frames[1]);
      state.SetIterationTime(time);
    }
    state.counters["time_ratio"] = times[0] / times[1];
  });
}

}  // namespace bench
