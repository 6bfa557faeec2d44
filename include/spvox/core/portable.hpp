// What code that runs on both the host and the GPU needs, in place of the standard library.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Only attributes depend on the compiler here. Host code must be the same under nvcc and without
// it, because the linker keeps one copy of each inline function.
#ifdef __CUDACC__
#define SPVOX_HOST_DEVICE __host__ __device__
#else
#define SPVOX_HOST_DEVICE
#endif

// clang-cl has GCC's attributes, vectors and builtins, though it does not say so.
#if defined(__GNUC__) || defined(__clang__)
#define SPVOX_GNU_EXTENSIONS
#endif

// An inlined function takes the instruction set of its caller, which the CPU kernels rely on. A
// cold one stays out of its callers, and is optimised for size. So does a shared one, such as the
// counting of references, which would otherwise be most of the code that a program compiles.
#ifdef SPVOX_GNU_EXTENSIONS
#define SPVOX_INLINE inline __attribute__((always_inline))
#define SPVOX_COLD inline __attribute__((cold))
#define SPVOX_SHARED __attribute__((noinline))
#else
#define SPVOX_INLINE inline
#define SPVOX_COLD inline
#define SPVOX_SHARED
#endif

#ifdef __CUDA_ARCH__
#define SPVOX_UNROLL _Pragma("unroll")
#define SPVOX_UNROLL_LOADS _Pragma("unroll 4")  // enough of them in flight to hide their latency
#else
#define SPVOX_UNROLL
#define SPVOX_UNROLL_LOADS
#endif

// Before a loop over a run. Where a run passes many branches, GCC would unroll such loops first,
// and then fail to make vectors of their parts. nvcc does not know the pragma.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define SPVOX_AS_VECTOR _Pragma("GCC unroll 1")
#else
#define SPVOX_AS_VECTOR
#endif

namespace spvox::detail {

template <class T>
SPVOX_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SPVOX_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
SPVOX_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return value / divisor + (value % divisor != 0);
}

template <class T>
SPVOX_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class To, class From>
SPVOX_HOST_DEVICE SPVOX_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// `first ? a : b`. On the host it works on the bits: a compiler may turn `?:` into a branch around
/// floating-point work, and then will not vectorise the loop.
template <class T>
SPVOX_HOST_DEVICE SPVOX_INLINE T choose(bool first, T a, T b) {
#ifdef __CUDA_ARCH__
  return first ? a : b;
#else
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const Bits difference = bit_cast<Bits>(a) ^ bit_cast<Bits>(b);
  return bit_cast<T>(bit_cast<Bits>(b) ^ (difference & (Bits{0} - first)));
#endif
}

/// For each of `values`, the first position in `sorted[0, count)` that holds it or more. The steps
/// depend on `count` alone, so the searches overlap their loads, a warp stays together, and a CPU
/// has nothing to mispredict.
template <class T, int N>
SPVOX_HOST_DEVICE void lower_bounds(const T* sorted, int count, const T (&values)[N],
                                    int (&found)[N]) {
  for (int& first : found) first = 0;
  if (count == 0) return;
  for (auto left = static_cast<unsigned>(count); left > 1; left -= left / 2) {
    for (int i = 0; i < N; ++i) {
      const unsigned middle = found[i] + left / 2;
      found[i] = sorted[middle] < values[i] ? middle : found[i];
    }
  }
  for (int i = 0; i < N; ++i) found[i] += sorted[found[i]] < values[i];
}

template <class T>
SPVOX_HOST_DEVICE int lower_bound(const T* sorted, int count, T value) {
  int found[1];
  lower_bounds(sorted, count, {value}, found);
  return found[0];
}

// By their bits, because fast-math folds `std::isfinite` to true.
SPVOX_HOST_DEVICE inline bool is_finite(float value) {
  return (bit_cast<std::uint32_t>(value) >> 23 & 0xff) != 0xff;
}

SPVOX_HOST_DEVICE inline bool is_finite(double value) {
  return (bit_cast<std::uint64_t>(value) >> 52 & 0x7ff) != 0x7ff;
}

enum class Cache : std::uint8_t { second = 2, first = 3 };

/// A hint to the host, so the address need not be valid.
template <Cache Level>
SPVOX_HOST_DEVICE SPVOX_INLINE void prefetch([[maybe_unused]] std::uintptr_t address) {
#if defined(SPVOX_GNU_EXTENSIONS) && !defined(__CUDA_ARCH__)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
#endif
}

template <Cache Level>
SPVOX_HOST_DEVICE SPVOX_INLINE void prefetch(const void* address) {
  prefetch<Level>(reinterpret_cast<std::uintptr_t>(address));
}

/// libc++ has no `std::atomic_ref` before version 19, and MSVC has no builtins.
inline bool compare_exchange(std::uint32_t& target, std::uint32_t& seen, std::uint32_t value) {
#ifdef SPVOX_GNU_EXTENSIONS
  return __atomic_compare_exchange_n(&target, &seen, value, true, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
#else
  return std::atomic_ref(target).compare_exchange_weak(seen, value, std::memory_order_relaxed);
#endif
}

SPVOX_HOST_DEVICE inline void atomic_increment(std::int32_t& target) {
#ifdef __CUDA_ARCH__
  atomicAdd(&target, 1);
#elif defined(SPVOX_GNU_EXTENSIONS)
  __atomic_fetch_add(&target, 1, __ATOMIC_RELAXED);
#else
  std::atomic_ref(target).fetch_add(1, std::memory_order_relaxed);
#endif
}

SPVOX_HOST_DEVICE inline void atomic_min(std::uint32_t& target, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  atomicMin(&target, value);
#else
  for (std::uint32_t seen = ~0U; value < seen && !compare_exchange(target, seen, value);) {
  }
#endif
}

/// `N` values that move as one. On the GPU their address must be a multiple of their size, up to
/// 16 bytes; on the host any address will do.
template <class T, int N>
struct alignas(lesser<int>(sizeof(T) * N, 16)) Pack {
  T values[N];

  SPVOX_HOST_DEVICE SPVOX_INLINE T& operator[](int i) { return values[i]; }
  SPVOX_HOST_DEVICE SPVOX_INLINE const T& operator[](int i) const { return values[i]; }

  SPVOX_HOST_DEVICE static SPVOX_INLINE Pack load(const T* source) {
#ifdef __CUDA_ARCH__
    return *reinterpret_cast<const Pack*>(source);
#else
    Pack pack;
    // One by one: GCC copies a whole run in halves, and a vector load then stalls on them.
    for (int i = 0; i < N; ++i) std::memcpy(&pack[i], source + i, sizeof(T));
    return pack;
#endif
  }

  SPVOX_HOST_DEVICE SPVOX_INLINE void store(T* target) const {
#ifdef __CUDA_ARCH__
    *reinterpret_cast<Pack*>(target) = *this;
#else
    for (int i = 0; i < N; ++i) std::memcpy(target + i, values + i, sizeof(T));
#endif
  }
};

}  // namespace spvox::detail
