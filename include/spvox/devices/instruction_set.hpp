// The vector instructions that the CPU kernels can use.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "spvox/core/portable.hpp"

#if defined(SPVOX_GNU_EXTENSIONS) && defined(__x86_64__)
#define SPVOX_X86_VECTORS
#elif defined(SPVOX_GNU_EXTENSIONS) && defined(__aarch64__)
#define SPVOX_ARM_VECTORS
#endif

namespace spvox {

enum class InstructionSet : std::uint8_t { scalar, sse2, avx2, avx512, neon };

[[nodiscard]] constexpr std::string_view name(InstructionSet set) {
  switch (set) {
    case InstructionSet::scalar: return "scalar";
    case InstructionSet::sse2: return "sse2";
    case InstructionSet::avx2: return "avx2";
    case InstructionSet::avx512: return "avx512";
    case InstructionSet::neon: return "neon";
  }
  return "unknown";
}

/// What this processor can run, slowest first. No compiler flag is needed for any of them.
[[nodiscard]] inline std::vector<InstructionSet> supported_instruction_sets() {
  std::vector sets{InstructionSet::scalar};
#ifdef SPVOX_X86_VECTORS
  sets.push_back(InstructionSet::sse2);
#if defined(_WIN32) && !defined(__clang__)
  return sets;  // GCC spills wider vectors to a stack that it does not align: its bug 54412
#endif
  __builtin_cpu_init();  // in case this runs before main
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(InstructionSet::avx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
      sets.push_back(InstructionSet::avx512);
    }
  }
#elif defined(SPVOX_ARM_VECTORS)
  sets.push_back(InstructionSet::neon);
#endif
  return sets;
}

}  // namespace spvox
