// The most that a CPU can compute, to judge the convolutions by.
#pragma once

#include <algorithm>
#include <chrono>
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

/// The FLOP/s of one thread in the best of `attempts` runs, times the threads.
inline double peak_flops(const spvox::Cpu& cpu, int attempts) {
  double best = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    volatile float value = 0.5F;
    double flop = 0;
    const auto start = std::chrono::steady_clock::now();
    spvox::detail::run_vectorized(cpu.instruction_set(), PeakKernel{&value, &flop});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, flop / time.count());
  }
  return best * cpu.threads();
}

}  // namespace bench
