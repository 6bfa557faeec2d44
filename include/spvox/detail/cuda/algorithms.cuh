// CUDA's scan and sort primitives: CUB, with scratch memory from the pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <string_view>

#include "spvox/detail/cuda/launch.cuh"
#include "spvox/detail/cuda/runtime/memory.hpp"

namespace spvox::detail {

/// Calls `algorithm(scratch, bytes)` twice, as CUB wants: for the size, then to run.
template <class Algorithm>
void run_cub(const Cuda& gpu, std::string_view action, const Algorithm& algorithm) {
  const DeviceGuard guard(gpu.ordinal());
  // CUB would take the thread's last error for a failure of its own, and misname it.
  guard.check(cudaGetLastError(),
              "an earlier CUDA call of this thread, whose error was left unread,");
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

/// The most 32-bit keys that fit the static shared memory of a block.
struct OneBlock {
  static constexpr int threads = 1024;
  static constexpr int keys_per_thread = 11;
};

/// A device-wide sort costs ten launches and fills however few its keys; the deep stages of a
/// network have few enough for one block.
template <class Key>
static __global__ void __launch_bounds__(OneBlock::threads)
    sort_in_one_block_kernel(Key* keys, int count, int bits) {
  begin_short_kernel();
  using Sort = cub::BlockRadixSort<Key, OneBlock::threads, OneBlock::keys_per_thread>;
  __shared__ typename Sort::TempStorage scratch;

  Key held[OneBlock::keys_per_thread];
  SPVOX_UNROLL
  for (int i = 0; i < OneBlock::keys_per_thread; ++i) {
    const int place = i * OneBlock::threads + thread_id();
    held[i] = place < count ? keys[place] : ~Key{0};
  }
  Sort(scratch).SortBlockedToStriped(held, 0, bits);
  SPVOX_UNROLL
  for (int i = 0; i < OneBlock::keys_per_thread; ++i) {
    if (const int place = i * OneBlock::threads + thread_id(); place < count) keys[place] = held[i];
  }
}

/// Sorts on the low `bits`, which are all ones only in a key of all ones. `keys` may come back as
/// another buffer, of `count` elements or more.
template <class Key>
void sort_keys(const Cuda& gpu, Buffer<Key>& keys, int count, int bits) {
  if (count == 0) return;
  if constexpr (sizeof(Key) == sizeof(std::uint32_t)) {
    if (count <= OneBlock::threads * OneBlock::keys_per_thread) {
      return launch(gpu, sort_in_one_block_kernel<Key>,
                    LaunchShape{.blocks = 1, .threads = OneBlock::threads}, keys.get(), count,
                    bits);
    }
  }
  const auto spare = allocate<Key>(gpu, count);
  cub::DoubleBuffer<Key> buffers(keys.get(), spare.get());
  run_cub(gpu, "sorting", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, buffers, count, 0, bits, gpu.stream());
  });
  if (buffers.selector == 1) keys = spare;
}

/// A stable sort on the low `bits`, with a value for each key.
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
