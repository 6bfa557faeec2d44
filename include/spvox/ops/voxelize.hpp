// Point clouds to sparse tensors.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "spvox/core/sparse_tensor.hpp"
#include "spvox/ops/voxel_steps.hpp"

namespace spvox {

/// Arrays are in x, y, z order. An axis has `round((range_max - range_min) / voxel_size)` cells,
/// and a point lies in cell `floor((position - range_min) / voxel_size)`, computed in fp32.
struct VoxelOptions {
  std::array<float, 3> voxel_size{};
  std::array<float, 3> range_min{};
  std::array<float, 3> range_max{};
  /// Only the first this many points of a voxel count towards its mean.
  std::optional<int> max_points{};
  /// Only the first this many voxels of each cloud, in the order of their points, are kept.
  std::optional<int> max_voxels{};
  /// Empty cells added at the upper end of each axis. SECOND and its successors add one on z.
  std::array<int, 3> extra_cells{};
  /// Rows to allocate for the whole batch. With it, `voxelize` does not wait.
  std::optional<int> capacity{};
};

/// The points that count towards no mean, by cause.
struct DroppedPoints {
  std::int64_t not_finite = 0;
  std::int64_t out_of_range = 0;
  std::int64_t over_max_points = 0;
  /// Their voxel was cut by `max_voxels` or by `capacity`.
  std::int64_t over_max_voxels = 0;

  [[nodiscard]] std::int64_t total() const {
    return not_finite + out_of_range + over_max_points + over_max_voxels;
  }
};

template <DevicePolicy Device>
class Voxels {
 public:
  /// The mean of each voxel's points, at sorted indices (batch, z, y, x).
  SparseTensor<float, 3, Device> tensor;
  /// How many points each mean covers.
  Tensor<std::int32_t, 1, Device> point_counts;
  /// The row of each point's voxel, or -1 if it has none. Clouds follow one another.
  Tensor<std::int32_t, 1, Device> point_to_voxel;

  /// Waits.
  [[nodiscard]] DroppedPoints dropped() const {
    const detail::DropCounters counters = detail::fetch(dropped_.device(), dropped_.data());
    return {counters.not_finite, counters.in_no_cell - counters.not_finite,
            counters.over_max_points, counters.over_max_voxels};
  }

 private:
  friend detail::Access;
  using Counters = Tensor<detail::DropCounters, 1, Device>;

  Voxels(SparseTensor<float, 3, Device> means, Tensor<std::int32_t, 1, Device> counts,
         Tensor<std::int32_t, 1, Device> rows, Counters counters)
      : tensor(std::move(means)),
        point_counts(std::move(counts)),
        point_to_voxel(std::move(rows)),
        dropped_(std::move(counters)) {}

  Counters dropped_;
};

namespace detail {

inline Quantizer checked_quantizer(const VoxelOptions& options) {
  constexpr float max_extent = 1 << 24;  // beyond it, fp32 cannot tell cells apart
  Quantizer quantizer{};
  for (int axis = 0; axis < 3; ++axis) {
    const float size = options.voxel_size[axis];
    if (!is_finite(size) || size <= 0) {
      fail("voxelize", "voxel_size must be positive and finite, got ", options.voxel_size);
    }
    quantizer.origin[axis] = options.range_min[axis];
    quantizer.reciprocal[axis] = 1.0 / size;
    const float extent = std::round(quantizer.quotient(options.range_max[axis], axis));
    if (!is_finite(extent) || extent < 1 || extent > max_extent) {
      fail("voxelize", "the range ", options.range_min, " to ", options.range_max, " gives ",
           extent, " voxels of ", size, " on axis ", "xyz"[axis], "; make it 1 to 2^24");
    }
    quantizer.extent[axis] = static_cast<int>(extent);
    if (const int extra = options.extra_cells[axis]; extra < 0 || extra > 1 << 24) {
      fail("voxelize", "extra_cells must be 0 to 2^24, got ", options.extra_cells);
    }
  }
  require_at_least("voxelize", "max_points", options.max_points.value_or(1), 1);
  require_at_least("voxelize", "max_voxels", options.max_voxels.value_or(1), 1);
  check_capacity_option("voxelize", options.capacity);
  return quantizer;
}

/// `points` holds clouds of `sizes` points, one after another.
template <class Key, class Device>
Voxels<Device> voxelize_as(const Tensor<const float, 2, Device>& points, std::span<const int> sizes,
                           const VoxelOptions& options, const Quantizer& quantizer,
                           const Grid<3>& grid) {
  const Device& device = points.device();
  const auto count = static_cast<int>(points.extent(0));
  const auto channels = static_cast<int>(points.extent(1));

  auto keys = allocate<Key>(device, count);
  auto order = allocate<std::int32_t>(device, count);
  const auto starts = allocate<std::int32_t>(device, grid.batch_size);
  for (int sample = 0, first = 0; sample < grid.batch_size; first += sizes[sample++]) {
    for_each(device, sizes[sample],
             KeyPoints<Key>{quantizer, grid, sample, first, channels, points.data(), keys.get(),
                            order.get(), starts.get()});
  }
  sort_by_key(device, keys, order, count, grid.key_bits());
  const SortedPoints<Key> sorted{grid, count, keys.get(), order.get()};

  const auto arrivals = allocate<std::int32_t>(device, options.max_voxels ? count : 0);
  if (arrivals) {
    for_each(device, count, MarkArrivals<Key>{sorted, arrivals.get()});
    inclusive_sum(device, arrivals.get(), count);
  }
  const VoxelCap<Key> cap{sorted, options.max_voxels.value_or(0), arrivals.get(), starts.get()};

  const auto dropped = Tensor<DropCounters, 1, Device>::zeros(device, {1});
  const auto marks =
      count > 0 ? allocate<std::int32_t>(device, count) : allocate_zeros<std::int32_t>(device, 1);
  for_each(device, count, MarkVoxels<Key>{cap, marks.get(), dropped.data()});
  inclusive_sum(device, marks.get(), count);
  const Buffer<std::int32_t> total(marks, marks.get() + greater(count - 1, 0));
  const RowCount rows = RowCount::settle(device, total, options.capacity);

  const SortedKeys<Key> voxels{allocate<Key>(device, rows.capacity), rows};
  const Tensor<float, 2, Device> means(device, {rows.capacity, channels});
  const Tensor<std::int32_t, 1, Device> point_counts(device, {rows.capacity});
  const Tensor<std::int32_t, 1, Device> point_to_voxel(device, {count});
  for_each(device, count,
           FillVoxels<Key>{cap, rows.capacity,
                           options.max_points.value_or(std::numeric_limits<int>::max()), channels,
                           points.data(), marks.get(), voxels.keys.get(), means.data(),
                           point_counts.data(), point_to_voxel.data(), dropped.data()});
  const auto coordinates = Access::make<Coordinates<3, Device>>(
      share(sites_from_keys("voxelize", device, grid, voxels)));
  return Access::make<Voxels<Device>>(SparseTensor(means, coordinates), point_counts,
                                      point_to_voxel, dropped);
}

/// The clouds one after another, on the first one's device.
template <class T, class Device>
Tensor<const float, 2, Device> joined(const std::vector<Tensor<T, 2, Device>>& clouds, int count) {
  if (clouds.size() == 1) return clouds[0];
  const Tensor<float, 2, Device> points(clouds[0].device(), {count, clouds[0].extent(1)});
  float* next = points.data();
  for (const auto& cloud : clouds) {
    if (cloud.size() == 0) continue;
    copy_bytes(points.device(), next, cloud.device(), cloud.data(), cloud.size() * sizeof(float));
    next += cloud.size();
  }
  return points;
}

}  // namespace detail

/// Voxelizes a batch, one sample for each cloud, on the first cloud's device. A cloud is
/// `[points, channels]` with x, y and z first, and may be empty. Waits once, unless a capacity is
/// stated.
template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<Device> voxelize(const std::vector<Tensor<T, 2, Device>>& clouds,
                                      const VoxelOptions& options) {
  static_assert(std::is_same_v<const T, const float>,
                "spvox: points are float; convert them with .cast<float>()");
  const detail::Quantizer quantizer = detail::checked_quantizer(options);
  if (clouds.empty()) detail::fail("voxelize", "the batch has no clouds; give it at least one");
  std::vector<int> sizes;
  int count = 0;
  for (const auto& cloud : clouds) {
    check_reachable("voxelize", "the first cloud is", clouds[0].device(), "another is",
                    cloud.device());
    if (cloud.extent(1) < 3 || cloud.extent(1) > detail::max_channels) {
      detail::fail("voxelize", "points need 3 to ", detail::max_channels,
                   " channels, x, y and z first, got the shape ", cloud.shape());
    }
    if (cloud.extent(1) != clouds[0].extent(1)) {
      detail::fail("voxelize", "cloud ", sizes.size(), " has ", cloud.extent(1),
                   " channels but cloud 0 has ", clouds[0].extent(1), "; give them the same");
    }
    count = detail::checked_rows("voxelize", count + cloud.extent(0), "points");
    sizes.push_back(static_cast<int>(cloud.extent(0)));
  }
  Extents<3> shape;
  for (int axis = 0; axis < 3; ++axis) {
    shape[2 - axis] = quantizer.extent[axis] + options.extra_cells[axis];
  }
  const auto grid = detail::Grid<3>::checked("voxelize", static_cast<int>(sizes.size()), shape);
  return grid.with_key_type([&]<class Key>(Key) {
    return detail::voxelize_as<Key>(detail::joined(clouds, count), sizes, options, quantizer, grid);
  });
}

/// Voxelizes one cloud.
template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<Device> voxelize(const Tensor<T, 2, Device>& points,
                                      const VoxelOptions& options) {
  return spvox::voxelize(std::vector<Tensor<T, 2, Device>>{points}, options);
}

}  // namespace spvox
