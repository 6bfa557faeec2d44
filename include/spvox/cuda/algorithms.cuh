// CUDA's scan and sort primitives: CUB, with scratch memory from the pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <string_view>

#include "spvox/cuda/memory.cuh"

namespace spvox::detail {

/// Calls `algorithm(scratch, bytes)` twice, as CUB wants: for the size, then to run.
template <class Algorithm>
void run_cub(const Cuda& gpu, std::string_view action, const Algorithm& algorithm) {
  const DeviceGuard guard(gpu.ordinal());
  std::size_t bytes = 0;
  guard.check(algorithm(nullptr, bytes), action);
  const Buffer<void> scratch = allocate_bytes(gpu, greater<std::size_t>(bytes, 1));
  guard.check(algorithm(scratch.get(), bytes), action);
}

template <class T>
void inclusive_sum(const Cuda& gpu, T* values, int count) {
  if (count == 0) return;
  run_cub(gpu, "scanning", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, count, gpu.stream());
  });
}

/// Sorts on the low `bits`. `keys` may come back as another buffer, of `count` elements or more.
template <class Key>
void sort_keys(const Cuda& gpu, Buffer<Key>& keys, int count, int bits) {
  if (count == 0) return;
  const auto spare = allocate<Key>(gpu, count);
  cub::DoubleBuffer<Key> buffers(keys.get(), spare.get());
  run_cub(gpu, "sorting", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, buffers, count, 0, bits, gpu.stream());
  });
  if (buffers.selector == 1) keys = spare;
}

/// The same, stable, with a value for each key.
template <class Key>
void sort_by_key(const Cuda& gpu, Buffer<Key>& keys, Buffer<std::int32_t>& values, int count,
                 int bits) {
  if (count == 0) return;
  const auto spare_keys = allocate<Key>(gpu, count);
  const auto spare_values = allocate<std::int32_t>(gpu, count);
  cub::DoubleBuffer<Key> key_buffers(keys.get(), spare_keys.get());
  cub::DoubleBuffer<std::int32_t> value_buffers(values.get(), spare_values.get());
  run_cub(gpu, "sorting", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, key_buffers, value_buffers, count, 0,
                                           bits, gpu.stream());
  });
  if (key_buffers.selector == 1) keys = spare_keys;
  if (value_buffers.selector == 1) values = spare_values;
}

}  // namespace spvox::detail
