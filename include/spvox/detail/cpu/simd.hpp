// Compiles one piece of code for every instruction set, and picks among them at run time.
#pragma once

#include "spvox/core/error.hpp"
#include "spvox/core/portable.hpp"
#include "spvox/core/vector.hpp"
#include "spvox/devices/instruction_set.hpp"

namespace spvox::detail {

/// The vector registers of an instruction set. Zero bytes means plain scalars.
template <int Bytes, int Count>
struct Registers {
  static constexpr int bytes = Bytes;
  static constexpr int count = Count;
};

#ifdef SPVOX_X86_VECTORS
#define SPVOX_AVX512 __attribute__((target("avx512f,avx512bw,fma")))
#define SPVOX_AVX2 __attribute__((target("avx2,fma")))

template <class Kernel>
SPVOX_AVX512 void run_avx512(const Kernel& kernel) {
  kernel.template run<Registers<64, 32>>();
}

template <class Kernel>
SPVOX_AVX2 void run_avx2(const Kernel& kernel) {
  kernel.template run<Registers<32, 16>>();
}
#endif

/// For the instructions that every processor of its kind has.
template <class Baseline>
struct RunOn {
  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    kernel.template run<Baseline>();
  }
};

[[noreturn]] SPVOX_COLD void refuse_instruction_set(InstructionSet set) {
  fail<Error>("Cpu", "this build has no kernels for ", name(set), "; use another instruction set");
}

/// Calls `kernel.run<Registers>()` as code for `set`. That function and all that it calls must be
/// `SPVOX_INLINE`: one that stays out of line, as a lambda may, gets the baseline instructions.
template <class Kernel>
void run_vectorized(InstructionSet set, const Kernel& kernel) {
  switch (set) {  // it has no default, so that the compiler asks for the case of a new set
    case InstructionSet::scalar: return kernel.template run<Registers<0, 16>>();
#ifdef SPVOX_X86_VECTORS
    case InstructionSet::avx512: return run_avx512(kernel);
    case InstructionSet::avx2: return run_avx2(kernel);
    case InstructionSet::sse2: return kernel.template run<Registers<16, 16>>();
#else
    case InstructionSet::avx512:
    case InstructionSet::avx2:
    case InstructionSet::sse2: break;
#endif
#ifdef SPVOX_ARM_VECTORS
    case InstructionSet::neon: return kernel.template run<Registers<16, 32>>();
#else
    case InstructionSet::neon: break;
#endif
  }
  refuse_instruction_set(set);
}

}  // namespace spvox::detail
