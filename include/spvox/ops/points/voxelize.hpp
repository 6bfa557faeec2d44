// Point clouds to sparse tensors.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spvox/detail/kernel/select.hpp"
#include "spvox/detail/ops/mapped_voxels.hpp"
#include "spvox/detail/ops/voxel_steps.hpp"
#include "spvox/ops/points/point_records.hpp"
#include "spvox/ops/points/voxel_options.hpp"
#include "spvox/ops/points/voxels.hpp"

namespace spvox {
namespace detail {

/// Points with their keys still to be written, and what is asked of them.
template <class Key, class Points>
struct VoxelJob {
  std::string_view operation;
  KeyPoints<Key, Points> keying;
  const RowCount& used;
  const VoxelOptions& options;
  const Grid& grid;

  /// The result, with padded points of zero if they are asked for.
  template <class Device>
  [[nodiscard]] FoundVoxels<Device> voxels_on(
      CellSet<Device>&& cells, const Tensor<float, 2, Device>& means,
      const Tensor<std::int32_t, 1, Device>& point_counts,
      const Tensor<std::int32_t, 1, Device>& point_to_voxel,
      const Tensor<DropCounters, 1, Device>& dropped) const {
    FoundVoxels<Device> voxels{
        found_cells(operation, std::move(cells), count_check(operation, "points", used)), means,
        point_counts, point_to_voxel, dropped};
    if (options.padded_points && options.max_points) {
      voxels.points = Tensor<float, 3, Device>::zeros(
          means.device(), {means.extent(0), *options.max_points, means.extent(1)});
    }
    return voxels;
  }
};

template <class Device, class Points>
FoundVoxels<Device> voxelize_by_map(const Device& device, VoxelJob<std::uint32_t, Points> job,
                                    int max_points) {
  const Points& points = job.keying.points;
  const int count = job.used.capacity;
  const auto keys = allocate<std::uint32_t>(device, count);
  job.keying.keys = keys.get();
  for_each(device, count, job.keying);

  const Tensor<std::int32_t, 1, Device> point_to_voxel(device, {count});
  auto found = first_members(job.operation, device, keys.get(), count, job.grid,
                             job.options.capacity, max_points, point_to_voxel.data());
  const VoxelMembers members{found.cells.rows.view(), max_points, found.items.get()};
  const auto dropped = Tensor<DropCounters, 1, Device>::zeros(device, {1});
  for_each(device, count,
           CountDropped{members, static_cast<std::uint32_t>(job.grid.cells()), keys.get(),
                        point_to_voxel.data(), dropped.data()});

  const Tensor<float, 2, Device> means(device, {members.rows.capacity, points.channels});
  const Tensor<std::int32_t, 1, Device> point_counts(device, {members.rows.capacity});
  auto result = job.voxels_on(std::move(found.cells), means, point_counts, point_to_voxel, dropped);
  for_each(device, means.size(),
           AverageMembers<Points>{members, points, means.data(), point_counts.data(),
                                  result.points ? result.points->data() : nullptr});
  return result;
}

template <class Key, class Device, class Points>
FoundVoxels<Device> voxelize_by_sort(const Device& device, VoxelJob<Key, Points> job) {
  const VoxelOptions& options = job.options;
  const Points& points = job.keying.points;
  const Grid& grid = job.grid;
  const int count = job.used.capacity;
  const int channels = points.channels;

  auto keys = allocate<Key>(device, count);
  auto order = allocate<std::int32_t>(device, count);
  job.keying.keys = keys.get();
  job.keying.order = order.get();
  for_each(device, count, job.keying);
  sort_by_key(device, keys, order, count, grid.key_bits());
  const SortedPoints<Key> sorted{job.keying.outside, static_cast<Key>(grid.shape.volume()), count,
                                 keys.get(), order.get()};

  const auto arrivals = allocate<std::int32_t>(device, options.max_voxels ? count : 0);
  if (arrivals) {
    for_each(device, count, MarkArrivals<Key>{sorted, arrivals.get()});
    inclusive_sum(device, arrivals.get(), count);
  }
  const VoxelCap<Key> cap{sorted, options.max_voxels.value_or(0), arrivals.get(),
                          job.keying.samples};

  const auto dropped = Tensor<DropCounters, 1, Device>::zeros(device, {1});
  const auto marks = allocate<std::int32_t>(device, count);
  for_each(device, count, MarkVoxels<Key>{cap, marks.get(), dropped.data()});
  const RowCount rows = count_marks(job.operation, device, marks, count, options.capacity);

  const int max_points = options.max_points.value_or(std::numeric_limits<int>::max());
  const std::int64_t stretches = max_points < stretch_points ? 0 : count / stretch_points;
  const auto sums = allocate<double>(device, stretches * channels);
  for_each(device, stretches * channels, SumStretches<Key, Points>{sorted, points, sums.get()});

  const SortedKeys<Key> voxels{allocate<Key>(device, rows.capacity), rows};
  const Tensor<float, 2, Device> means(device, {rows.capacity, channels});
  const Tensor<std::int32_t, 1, Device> point_counts(device, {rows.capacity});
  const Tensor<std::int32_t, 1, Device> point_to_voxel(device, {count});
  for_each(device, count,
           FillVoxels<Key, Points>{cap, rows.capacity, max_points, points, marks.get(), sums.get(),
                                   voxels.keys.get(), means.data(), point_counts.data(),
                                   point_to_voxel.data(), dropped.data()});
  auto result = job.voxels_on(cells_from_keys(device, job.grid, voxels), means, point_counts,
                              point_to_voxel, dropped);
  if (result.points) {
    for_each(device, count,
             PadPoints<Key, Points>{sorted, max_points, points, point_to_voxel.data(),
                                    result.points->data()});
  }
  return result;
}

/// `points` holds the samples one after another, of which the first `used` count.
template <class Key, class Device, class Points>
FoundVoxels<Device> voxelize_as(std::string_view operation, const Device& device,
                                const Points& points, const RowCount& used, SampleStarts samples,
                                const VoxelOptions& options, const Quantizer& quantizer,
                                const Grid& grid) {
  // An axis of one cell adds nothing to a key, so pillars have the keys of their voxels.
  const Grid space = voxel_grid(operation, 3, options, quantizer, grid.batch_size);
  const VoxelJob<Key, Points> job{operation,
                                  {quantizer, space, static_cast<Key>(grid.cells()), samples,
                                   used.view(), points, nullptr, nullptr},
                                  used,
                                  options,
                                  grid};
  if constexpr (MapsCells<Device> && std::is_same_v<Key, std::uint32_t>) {
    // Cutting voxels in the order of their arrival needs the sort.
    const bool may_cut = options.max_voxels.value_or(used.capacity) < used.capacity;
    if (!may_cut && options.max_points && suits_first_members(device, *options.max_points) &&
        suits_cell_map(device, grid.key_bits(), grid.cells(), used.capacity)) {
      return voxelize_by_map(device, job, *options.max_points);
    }
  }
  return voxelize_by_sort(device, job);
}

/// The clouds one after another, on the first one's device. Writes where each starts.
template <class Device>
Tensor<const float, 2, Device> joined(const std::vector<Tensor<const float, 2, Device>>& clouds,
                                      int count, std::int32_t* starts) {
  const Tensor<float, 2, Device> points(clouds[0].device(), {count, clouds[0].extent(1)});
  JoinClouds join{0, static_cast<int>(points.extent(1)), {}, {}, points.data(), starts};
  for (std::size_t first = 0; first < clouds.size(); first += JoinClouds::most) {
    join.starts[0] = join.starts[join.clouds];
    join.clouds = static_cast<int>(lesser<std::size_t>(clouds.size() - first, JoinClouds::most));
    join.sample_starts = starts + first;
    for (int i = 0; i < join.clouds; ++i) {
      join.sources[i] = clouds[first + i].data();
      join.starts[i + 1] = join.starts[i] + static_cast<int>(clouds[first + i].extent(0));
    }
    for_each(points.device(), join.calls(), join);
  }
  return points;
}

template <class Device>
FoundVoxels<Device> voxelize_clouds(std::string_view operation, int dimensions,
                                    const std::vector<Tensor<const float, 2, Device>>& clouds,
                                    const VoxelOptions& options) {
  const Quantizer quantizer = checked_quantizer(operation, options);
  if (clouds.empty()) fail(operation, "the batch has no clouds; give it at least one");
  const Device& device = clouds[0].device();
  Operands<Device> operands(operation, device);
  int samples = 0;
  int count = 0;
  for (const auto& cloud : clouds) {
    check_reachable(operation, "the first cloud is", device, "another is", cloud.device());
    operands.add("another cloud is", cloud.device());
    if (cloud.extent(1) < 3 || cloud.extent(1) > max_channels) {
      fail(operation, "points need 3 to ", max_channels,
           " channels, x, y and z first, got the shape ", cloud.shape());
    }
    if (cloud.extent(1) != clouds[0].extent(1)) {
      fail(operation, "cloud ", samples, " has ", cloud.extent(1), " channels but cloud 0 has ",
           clouds[0].extent(1), "; give them the same");
    }
    count = checked_rows(operation, count + cloud.extent(0), "points");
    ++samples;
  }
  const auto grid = voxel_grid(operation, dimensions, options, quantizer, samples);
  const auto starts = allocate<std::int32_t>(device, samples > 1 ? samples : 0);
  const auto all = starts ? joined(clouds, count, starts.get()) : clouds[0];
  const FloatPoints points{all.data(), static_cast<int>(all.extent(1))};
  return grid.with_key_type([&]<class Key>(Key) {
    return voxelize_as<Key>(operation, device, points, {count}, {samples, starts.get()}, options,
                            quantizer, grid);
  });
}

template <int Dim, class T, class Device>
Voxels<Dim, Device> voxelize_batch(std::string_view operation,
                                   std::span<const Tensor<T, 2, Device>> clouds,
                                   const VoxelOptions& options) {
  static_assert(std::is_same_v<const T, const float>,
                "spvox: points are float; convert them with .cast<float>()");
  return Access::make<Voxels<Dim, Device>>(
      voxelize_clouds<Device>(operation, Dim, {clouds.begin(), clouds.end()}, options));
}

template <class Device>
FoundVoxels<Device> voxelize_records(std::string_view operation, int dimensions,
                                     const PointRecords<Device>& records,
                                     const VoxelOptions& options) {
  const Quantizer quantizer = checked_quantizer(operation, options);
  const auto grid = voxel_grid(operation, dimensions, options, quantizer, 1);
  const auto& state = Access::state(records);
  return grid.with_key_type([&]<class Key>(Key) {
    return voxelize_as<Key>(operation, state.device, state.points, state.used(), {}, options,
                            quantizer, grid);
  });
}

}  // namespace detail

/// Voxelizes a batch, one sample for each cloud, on the first cloud's device. A cloud is
/// `[points, channels]` with x, y and z first, and may be empty. Waits once, unless a capacity is
/// stated.
template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<3, Device> voxelize(const std::vector<Tensor<T, 2, Device>>& clouds,
                                         const VoxelOptions& options) {
  return detail::voxelize_batch<3>("voxelize", std::span(clouds), options);
}

template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<3, Device> voxelize(std::initializer_list<Tensor<T, 2, Device>> clouds,
                                         const VoxelOptions& options) {
  return detail::voxelize_batch<3>("voxelize", std::span(clouds), options);
}

/// Voxelizes one cloud.
template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<3, Device> voxelize(const Tensor<T, 2, Device>& points,
                                         const VoxelOptions& options) {
  return detail::voxelize_batch<3>("voxelize", std::span(&points, 1), options);
}

/// Voxelizes one cloud of records. A count beyond their capacity is left to `check()`.
template <DevicePolicy Device>
[[nodiscard]] Voxels<3, Device> voxelize(const PointRecords<Device>& points,
                                         const VoxelOptions& options) {
  return detail::Access::make<Voxels<3, Device>>(
      detail::voxelize_records("voxelize", 3, points, options));
}

/// As `voxelize`, onto the ground plane. `voxel_size` must span the whole range on z.
template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<2, Device> pillarize(const std::vector<Tensor<T, 2, Device>>& clouds,
                                          const VoxelOptions& options) {
  return detail::voxelize_batch<2>("pillarize", std::span(clouds), options);
}

template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<2, Device> pillarize(std::initializer_list<Tensor<T, 2, Device>> clouds,
                                          const VoxelOptions& options) {
  return detail::voxelize_batch<2>("pillarize", std::span(clouds), options);
}

template <class T, DevicePolicy Device>
[[nodiscard]] Voxels<2, Device> pillarize(const Tensor<T, 2, Device>& points,
                                          const VoxelOptions& options) {
  return detail::voxelize_batch<2>("pillarize", std::span(&points, 1), options);
}

template <DevicePolicy Device>
[[nodiscard]] Voxels<2, Device> pillarize(const PointRecords<Device>& points,
                                          const VoxelOptions& options) {
  return detail::Access::make<Voxels<2, Device>>(
      detail::voxelize_records("pillarize", 2, points, options));
}

}  // namespace spvox
