// The most that a CPU can compute, to judge the convolutions by.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <spvox/spvox.hpp>
#include <utility>

namespace bench {

/// Independent chains of multiply-adds that never leave the registers.
struct PeakKernel {
  static constexpr int rounds = 1 << 20;

  volatile float* value;  // so that the compiler neither knows the input nor drops the result
  double* flop;

  template <class Registers>
  SPVOX_INLINE void run() const {
    using Vector = spvox::detail::Vector<float, Registers::bytes>;
    chains<Vector>(std::make_integer_sequence<int, Registers::count * 3 / 4>{});
  }

  template <class Vector, int... Chain>
  SPVOX_INLINE void chains(std::integer_sequence<int, Chain...> /*chains*/) const {
    using Lanes = typename Vector::Type;
    const Lanes factor = Lanes{} + *value;
    Lanes sums[] = {(factor * float{Chain})...};
    for (int round = 0; round < rounds; ++round) {
      ((sums[Chain] = sums[Chain] * factor + factor), ...);
    }
    const Lanes total = (sums[Chain] + ...);
    float lanes[Vector::lanes];
    std::memcpy(lanes, &total, sizeof total);
    for (const float lane : lanes) *value = lane;
    *flop = 2.0 * rounds * sizeof...(Chain) * Vector::lanes;
  }
};

#ifdef SPVOX_X86_VECTORS
/// The same with one of AVX-512's dot products, which has so many `Channels` in a word.
template <class Dot, int Channels>
struct DotPeakKernel : PeakKernel {
  template <class Registers>
  SPVOX_INLINE void run() const {
    dots(std::make_integer_sequence<int, Registers::count * 3 / 4>{});
  }

  template <int... Chain>
  SPVOX_INLINE void dots(std::integer_sequence<int, Chain...> /*chains*/) const {
    using Sum = typename Dot::Sum;
    using Vector = spvox::detail::Vector<Sum, 64>;
    using Lanes = typename Vector::Type;
    const auto word = static_cast<Sum>(*value);
    const Lanes weights = Lanes{} + word;
    Lanes sums[] = {(weights + Sum{Chain})...};
    for (int round = 0; round < rounds; ++round) (Dot::add(sums[Chain], &word, weights), ...);
    const Lanes total = (sums[Chain] + ...);
    *value = static_cast<float>(total[0]);
    *flop = 2.0 * rounds * sizeof...(Chain) * Vector::lanes * Channels;
  }
};
#endif

enum class Products : std::uint8_t { fp32, bf16, int8 };

/// Where AVX-512 has no dot product for a type, its peak is taken to be that of fp32.
inline void run_peak(const spvox::Cpu& cpu, [[maybe_unused]] Products products,
                     const PeakKernel& kernel) {
  using namespace spvox::detail;
#ifdef SPVOX_X86_VECTORS
  const DotProducts dots = dot_products(cpu.instruction_set());
  if (products == Products::bf16 && dots.bfloat16)
    return run_avx512(DotPeakKernel<BFloat16Pairs, 2>{kernel});
  if (products == Products::int8 && dots.int8.back() == Int8Dots::avx512_vnni)
    return run_avx512(DotPeakKernel<Vnni, 4>{kernel});
#endif
  run_vectorized(cpu.instruction_set(), kernel);
}

/// The FLOP/s of one thread in the best of `attempts` runs, times the threads.
inline double peak_flops(const spvox::Cpu& cpu, int attempts, Products products = Products::fp32) {
  double best = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    volatile float value = 0.5F;
    double flop = 0;
    const auto start = std::chrono::steady_clock::now();
    run_peak(cpu, products, {&value, &flop});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, flop / time.count());
  }
  return best * cpu.threads();
}

}  // namespace bench
