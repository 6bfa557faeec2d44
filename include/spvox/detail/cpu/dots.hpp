// The ways in which a register tile multiplies.
//
// A *word* is as large as a sum, and holds the weights of one output for one input channel or for
// several. A *dot* adds a word of input times a vector of such words to a vector of sums. It may
// take a word in several `parts`, each with an input word of its own.
#pragma once

#include <cstdint>
#include <cstring>

#include "spvox/detail/cpu/simd.hpp"

// The instructions are assembly, since an intrinsic cannot be called by code that gets its
// instruction set only when it is inlined. Clang checks the operands before that, and
// inlines such a function only into one of the very same target.
#ifdef __clang__
#define SPVOX_DOT(target) target
#else
#define SPVOX_DOT(target) SPVOX_INLINE
#endif

namespace spvox::detail {

/// What a dot has unless it says otherwise.
template <class Word>
struct WholeWords {
  using Sum = Word;
  static constexpr int parts = 1;
  /// Whether its inputs are shifted, so that each tap needs a correction.
  static constexpr bool shifted = false;

  template <int Part, class Lanes>
  static SPVOX_INLINE void unpack(Lanes& /*weights*/) {}
};

template <class T>
struct MultiplyAdd : WholeWords<T> {
  template <class Lanes>
  static SPVOX_INLINE void add(Lanes& sums, const T* input, const Lanes& weights) {
    sums += *input * weights;
  }
};

// The dots of int8 have four channels in a word. `input_word(word, part)` is how they want those
// of the input.

/// One byte at a time, for any processor.
struct SingleBytes : MultiplyAdd<std::int32_t> {
  static constexpr int parts = 4;

  template <int Part, class Lanes>
  static SPVOX_INLINE void unpack(Lanes& weights) {
    weights = weights << (24 - 8 * Part) >> 24;
  }

  static std::int32_t input_word(std::int32_t word, int part) {
    return word << (24 - 8 * part) >> 24;
  }
};

#ifdef SPVOX_X86_VECTORS
/// AVX2: the even bytes and then the odd ones, in 16 bits, since its product of bytes saturates.
struct BytePairs : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 32>::Type;
  static constexpr int parts = 2;

  template <int Part>
  static SPVOX_INLINE void unpack(Lanes& weights) {
    using Halves = Vector<std::int16_t, 32>::Type;
    weights = reinterpret_cast<Lanes>(reinterpret_cast<Halves>(weights) << (8 - 8 * Part) >> 8);
  }

  static std::int32_t input_word(std::int32_t word, int part) {
    const std::int32_t bytes = word >> 8 * part & 0xff00ff;
    return bytes | (bytes & 0x800080) << 8 | (bytes >> 7 & 0x10001) * 0x7f00;  // and their signs
  }

  SPVOX_DOT(SPVOX_AVX2)
  static void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    // As one statement, or GCC puts the additions off and spills the products.
    [[maybe_unused]] Lanes products;
    Lanes own = sums;
    asm("vpmaddwd {%3, %2, %1|%1, %2, %3}\n vpaddd {%1, %0, %0|%0, %0, %1}"
        : "+x"(own), "=&x"(products)
        : "x"(Lanes{} + *input), "x"(weights));
    sums = own;
  }
};

/// AVX2, for inputs from 0 on, as a ReLU leaves them. Two of their products fit 16 bits.
struct PositiveBytes : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 32>::Type;

  static std::int32_t input_word(std::int32_t word, int /*part*/) { return word; }

  SPVOX_DOT(SPVOX_AVX2)
  static void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    alignas(Lanes) static constexpr std::int16_t ones[16] = {1, 1, 1, 1, 1, 1, 1, 1,
                                                             1, 1, 1, 1, 1, 1, 1, 1};
    [[maybe_unused]] Lanes products;
    Lanes own = sums;
    asm("vpmaddubsw {%3, %2, %1|%1, %2, %3}\n vpmaddwd {%4, %1, %1|%1, %1, %4}\n"
        "vpaddd {%1, %0, %0|%0, %0, %1}"
        : "+x"(own), "=&x"(products)
        : "x"(Lanes{} + *input), "x"(weights), "m"(ones));
    sums = own;
  }
};

/// VNNI takes its inputs without a sign, so they are 128 too large.
struct Vnni : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 32>::Type;
  using WideLanes = Vector<std::int32_t, 64>::Type;
  static constexpr bool shifted = true;

  static std::int32_t input_word(std::int32_t word, int /*part*/) { return word ^ ~0x7f7f7f7f; }

  SPVOX_DOT(SPVOX_AVX2)
  static void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    Lanes own = sums;
    asm("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}"
        : "+x"(own)
        : "x"(Lanes{} + *input), "x"(weights));
    sums = own;
  }

  SPVOX_DOT(SPVOX_AVX512)
  static void add(WideLanes& sums, const std::int32_t* input, const WideLanes& weights) {
    WideLanes own = sums;
    asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(own) : "v"(WideLanes{} + *input), "v"(weights));
    sums = own;
  }
};

/// Two channels of bf16 in a word. The instruction takes subnormal numbers for zero.
struct BFloat16Pairs : WholeWords<float> {
  using Lanes = Vector<float, 64>::Type;

  SPVOX_DOT(SPVOX_AVX512) static void add(Lanes& sums, const float* input, const Lanes& weights) {
    std::int32_t word = 0;
    std::memcpy(&word, static_cast<const void*>(input), sizeof word);
    Lanes own = sums;
    asm("vdpbf16ps {%2, %1, %0|%0, %1, %2}"
        : "+v"(own)
        : "v"(Vector<std::int32_t, 64>::Type{} + word), "v"(weights));
    sums = own;
  }
};
#endif

#if defined(SPVOX_ARM_VECTORS) && defined(__linux__)
struct ArmDot : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 16>::Type;

  static std::int32_t input_word(std::int32_t word, int /*part*/) { return word; }

  /// `sdot`, by its encoding: an assembler for plain Armv8 refuses the name.
  static SPVOX_INLINE void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    Lanes own = sums;
    asm(".irp "
        "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lspvox_v\\n, \\n\n"
        ".endr\n"
        ".inst 0x4e809400 | .Lspvox_%0 | (.Lspvox_%1 << 5) | (.Lspvox_%2 << 16)"
        : "+w"(own)
        : "w"(Lanes{} + *input), "w"(weights));
    sums = own;
  }
};
#endif

}  // namespace spvox::detail
