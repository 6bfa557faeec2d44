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
  /// Whether it takes two words of two rows at once, in a `BlockTile`.
  static constexpr bool in_blocks = false;

  template <int Part, class Lanes>
  static SPVOX_INLINE void unpack(Lanes& /*weights*/) {}
};

template <class T>
struct MultiplyAdd : WholeWords<T> {
  template <class Lanes>
  static SPVOX_INLINE void add(Lanes& sums, const T* input, const Lanes& weights) {
    sums += *input * weights;
  }

#ifdef SPVOX_ARM_VECTORS
  // Here and below, `volatile` keeps GCC from loading all of a tile's inputs first, for which it
  // would spill the sums.
  static SPVOX_INLINE void add(Vector<float, 16>::Type& sums, const float* input,
                               const Vector<float, 16>::Type& weights) {
    auto own = sums;
    asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(own) : "w"(weights), "w"(*input));
    sums = own;
  }
#endif
};

// The dots of int8 have four channels in a word. One that does not take the input's words as they
// are has `input_word(word, part)`.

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

  SPVOX_DOT(SPVOX_AVX2)
  static void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    alignas(sizeof(Lanes)) static constexpr std::int16_t ones[16] = {1, 1, 1, 1, 1, 1, 1, 1,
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

/// For inputs from 0 on: the instruction takes them without a sign.
struct Vnni : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 32>::Type;
  using WideLanes = Vector<std::int32_t, 64>::Type;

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

/// For any inputs, which it makes 128 too large.
struct ShiftedVnni : Vnni {
  static constexpr bool shifted = true;

  static std::int32_t input_word(std::int32_t word, int /*part*/) { return word ^ ~0x7f7f7f7f; }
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
/// An instruction on three vectors, by its encoding: an assembler for plain Armv8 refuses its name.
template <unsigned Encoding, class Lanes, class Right>
SPVOX_INLINE void accumulate(Lanes& sums, const Lanes& left, const Right& right) {
  Lanes own = sums;
  asm volatile(
      ".irp "
      "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lspvox_v\\n, \\n\n"
      ".endr\n"
      ".inst %c3 | .Lspvox_%0 | (.Lspvox_%1 << 5) | (.Lspvox_%2 << 16)"
      : "+w"(own)
      : "w"(left), "w"(right), "i"(Encoding));
  sums = own;
}

struct ArmDot : WholeWords<std::int32_t> {
  using Lanes = Vector<std::int32_t, 16>::Type;
  static constexpr unsigned sdot = 0x4f80e000;  // by the first word of its last operand

  static SPVOX_INLINE void add(Lanes& sums, const std::int32_t* input, const Lanes& weights) {
    float word = 0;  // a type that is loaded straight into a vector register
    load_vector(word, input);
    accumulate<sdot>(sums, weights, word);
  }
};

/// Adds two words of two rows, times those of two outputs, to a block of 2 by 2 sums.
template <class Word, unsigned Encoding>
struct ArmBlocks : WholeWords<Word> {
  using Lanes = typename Vector<Word, 16>::Type;
  static constexpr bool in_blocks = true;

  static SPVOX_INLINE void add(Lanes& sums, const Lanes& inputs, const Lanes& weights) {
    accumulate<Encoding>(sums, inputs, weights);
  }

  /// Swaps the upper half of the first with the lower half of the second. GCC would use memory.
  static SPVOX_INLINE void exchange(Lanes& first, Lanes& second) {
    Lanes lower;
    Lanes upper;
    asm volatile("zip1 %0.2d, %2.2d, %3.2d\n zip2 %1.2d, %2.2d, %3.2d"
                 : "=&w"(lower), "=w"(upper)
                 : "w"(first), "w"(second));
    first = lower;
    second = upper;
  }
};

using Smmla = ArmBlocks<std::int32_t, 0x4e80a400>;
/// It takes subnormal numbers for zero, and rounds its sums to odd.
using Bfmmla = ArmBlocks<float, 0x6e40ec00>;
#endif

}  // namespace spvox::detail
