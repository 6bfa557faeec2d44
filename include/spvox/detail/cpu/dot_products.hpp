// Which dot products a processor has, beside its instruction sets.
#pragma once

#include <cstdint>
#include <vector>

#include "spvox/devices/instruction_set.hpp"

#ifdef SPVOX_X86_VECTORS
#include <cpuid.h>
#elif defined(SPVOX_ARM_VECTORS) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace spvox::detail {

enum class Int8Dots : std::uint8_t { scalar, vectors, avx2, avx_vnni, avx512_vnni, sdot, smmla };

struct DotProducts {
  /// Slowest first.
  std::vector<Int8Dots> int8{Int8Dots::scalar};
  bool bfloat16 = false;
};

/// Those within `set`. AVX2 on a processor that has more stands for AVX2 alone.
inline DotProducts dot_products([[maybe_unused]] InstructionSet set) {
  DotProducts found;
  if (set != InstructionSet::scalar) found.int8.push_back(Int8Dots::vectors);
#ifdef SPVOX_X86_VECTORS
  if (set != InstructionSet::avx2 && set != InstructionSet::avx512) return found;
  found.int8.push_back(Int8Dots::avx2);
  if (set != supported_instruction_sets().back()) return found;
  const auto has = [](unsigned subleaf, int word, int bit) {
    unsigned words[4] = {};
    __get_cpuid_count(7, subleaf, words, words + 1, words + 2, words + 3);
    return (words[word] >> bit & 1) != 0;
  };
  if (has(1, 0, 4)) found.int8.push_back(Int8Dots::avx_vnni);
  if (set == InstructionSet::avx512 && has(0, 2, 11)) found.int8.push_back(Int8Dots::avx512_vnni);
  found.bfloat16 = set == InstructionSet::avx512 && has(1, 0, 5);
#elif defined(SPVOX_ARM_VECTORS) && defined(__linux__)
  if (set != InstructionSet::neon) return found;
  // By their numbers, since older headers lack the names.
  const auto has = [](int word, int bit) { return (getauxval(word) >> bit & 1) != 0; };
  const bool sdot = has(AT_HWCAP, 20);
  if (sdot) found.int8.push_back(Int8Dots::sdot);
  if (sdot && has(AT_HWCAP2, 13)) found.int8.push_back(Int8Dots::smmla);
  found.bfloat16 = has(AT_HWCAP2, 14);
#endif
  return found;
}

/// The most that this processor has. Weights are packed for these, so that they serve every `Cpu`.
inline const DotProducts& all_dot_products() {
  static const DotProducts all = dot_products(supported_instruction_sets().back());
  return all;
}

}  // namespace spvox::detail
