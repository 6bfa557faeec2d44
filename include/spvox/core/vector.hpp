// The host's vectors. They are passed by reference, since their ABI depends on the instruction set.
#pragma once

#include <cstdint>
#include <cstring>

#include "spvox/core/portable.hpp"

namespace spvox::detail {

/// Zero bytes means a plain scalar.
template <class T, int Bytes>
struct Vector {
#ifdef SPVOX_GNU_EXTENSIONS
  // An alias declaration would drop the attribute under nvcc.
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
#endif
  static constexpr int lanes = Bytes / sizeof(T);
};

template <class T>
struct Vector<T, 0> {
  using Type = T;
  static constexpr int lanes = 1;
};

// Through a local, so that an array of vectors whose address they take can stay in registers.
template <class Lanes, class T>
SPVOX_INLINE void load_vector(Lanes& vector, const T* source) {
  Lanes loaded;
  std::memcpy(&loaded, source, sizeof loaded);
  vector = loaded;
}

template <class Lanes, class T>
SPVOX_INLINE void store_vector(T* target, const Lanes& vector) {
  const Lanes stored = vector;
  std::memcpy(static_cast<void*>(target), &stored, sizeof stored);
}

/// Keeps `value` in the lanes where `a < b`, and takes `otherwise` in the rest. Both are below
/// 2^31. It compares nothing: GCC 12 does that lane by lane in code that is inlined into its
/// target.
template <class Words>
SPVOX_INLINE void keep_if_less(Words& value, const Words& a, const Words& b,
                               const Words& otherwise) {
  value = otherwise ^ ((value ^ otherwise) & (0U - ((a - b) >> 31)));
}

/// Adds `term` to the floats whose bits these are.
template <int Bytes>
SPVOX_INLINE void add_as_floats(typename Vector<std::uint32_t, Bytes>::Type& bits, float term) {
  typename Vector<float, Bytes>::Type values;
  load_vector(values, &bits);
  values += term;
  store_vector(&bits, values);
}

}  // namespace spvox::detail
