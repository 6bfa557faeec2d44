// Rows in int8, and the epilogue that leads from integer sums back to them.
//
// Every addition here is an explicit fused multiply-add. So no compiler has one left to contract,
// and all devices give the same bits.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "spvox/detail/kernel/conv_problem.hpp"

namespace spvox::detail {

using Int8Types = ConvTypes<std::int8_t, std::int8_t, std::int32_t, std::int8_t>;

/// A value is a whole number of *steps*, of which 127 make its range.
struct Int8Scale {
  float step = 1;
  float inverse = 0;  // 0 where nothing is rounded

  Int8Scale() = default;
  explicit Int8Scale(float range) {
    if (range == 0) return;
    step = range / 127;
    inverse = 127 / range;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE bool rounds() const { return inverse != 0; }

  /// To the nearest step and ties to even, from -128 to 127. A NaN gives 0; `NanRows` has it.
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE int steps(float value) const {
#ifdef __CUDA_ARCH__
    int rounded = 0;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(rounded) : "f"(value * inverse));
    return rounded;
#else
    constexpr float whole = 0x1.8p23F;  // a sum with it has no bits for a fraction
    const float scaled = value * inverse;
    const bool number = (bit_cast<std::int32_t>(scaled) & INT32_MAX) <= 0x7f800000;
    const float clamped = choose(scaled < -128, -128.0F, choose(scaled > 127, 127.0F, scaled));
    return bit_cast<std::int32_t>(choose(number, clamped, 0.0F) + whole) -
           bit_cast<std::int32_t>(whole);
#endif
  }
};

/// The feature types beside which int8 runs.
template <class T>
inline constexpr bool goes_with_int8 = std::is_same_v<T, float> || std::is_same_v<T, Half>;

enum class Storage : std::uint8_t { int8, half, single };

template <class T>
inline constexpr Storage storage_of = sizeof(T) == 1   ? Storage::int8
                                      : sizeof(T) == 2 ? Storage::half
                                                       : Storage::single;

/// A reader of rows in any of those, which rounds them if its scale does. The type is a value, so
/// that one kernel serves all three.
struct Int8Operand {
  const void* data = nullptr;
  int pitch = 0;
  Storage storage = Storage::single;
  Int8Scale scale{};

  Int8Operand() = default;
  template <class T>
  Int8Operand(Matrix<const T> rows, Int8Scale rounding)
      : data(rows.data), pitch(rows.pitch), storage(storage_of<T>), scale(rounding) {}

  /// In units of `scale.step`.
  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<float, N> load_steps(std::int64_t row,
                                                                         int channel) const {
    if (storage == Storage::int8) return load_as<float, N>(as<std::int8_t>(), row, channel);
    Pack<float, N> values = storage == Storage::half ? load_as<float, N>(as<Half>(), row, channel)
                                                     : load_as<float, N>(as<float>(), row, channel);
    if (scale.rounds()) {
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i) values[i] = static_cast<float>(scale.steps(values[i]));
    }
    return values;
  }

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<float, N> load(std::int64_t row,
                                                                   int channel) const {
    Pack<float, N> values = load_steps<N>(row, channel);
    SPVOX_AS_VECTOR
    for (int i = 0; i < N; ++i) values[i] *= scale.step;
    return values;
  }

  template <class T>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Matrix<const T> as() const {
    return {static_cast<const T*>(data), pitch};
  }
};

/// `a * b + c` without rounding the product, so that the bits do not depend on the device.
SPVOX_HOST_DEVICE SPVOX_INLINE float multiply_add(float a, float b, float c) {
#ifdef __MINGW32__  // its fmaf rounds partial sums
  return static_cast<float>(static_cast<long double>(a) * b + c);
#else
  return fmaf(a, b, c);
#endif
}

/// A writer of whole steps.
struct RoundedRows {
  Matrix<std::int8_t> rows{};
  Int8Scale scale{};

  template <class U, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<U, N>& run, std::int64_t row,
                                            int channel) const {
    Pack<int, N> steps;
    SPVOX_AS_VECTOR
    for (int i = 0; i < N; ++i) steps[i] = scale.steps(convert<float>(run[i]));
    rows.store(steps, row, channel);
  }
};

/// `activation((sum * unit + bias) * scale + shift + residual)`, written to `output` in floating
/// point, to `rounded`, or to both. A null pointer skips its step, and `unit` comes with `bias`.
template <>
struct Epilogue<std::int8_t> {
  int channels = 0;
  const float* unit = nullptr;  // [channels]
  const float* bias = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  /// For an addition that takes both its terms in int8.
  Int8Scale before_residual{};
  Int8Operand residual{};
  Activation activation = Activation::none;
  float negative_slope = 0;
  void* output = nullptr;
  Storage storage = Storage::single;
  RoundedRows rounded{};

  template <class U, int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Pack<U, N>& run, std::int64_t row,
                                            int channel) const {
    Pack<float, N> values[] = {convert_each<float>(run)};
    const int rows[] = {static_cast<int>(row)};
    store_rows(values, rows, channel);
  }

  /// The same channels of several rows, which share their branches and their loads. A row of -1 is
  /// left out.
  template <int N, int Count>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store_rows(Pack<float, N> (&values)[Count],
                                                 const int (&rows)[Count], int channel) const {
    if (unit) affine(values, unit + channel, bias + channel);
    if (scale) affine(values, scale + channel, shift + channel);
    if (residual.data) {
      SPVOX_UNROLL
      for (int r = 0; r < Count; ++r) add_residual(values[r], greater(rows[r], 0), channel);
    }
    if (activation != Activation::none) {
      SPVOX_UNROLL
      for (auto& run : values) activate(run, activation, negative_slope);
    }
    if (rounded.rows.data) write(rounded, values, rows, channel);
    if (!output) return;
    if (storage == Storage::half) {
      write(Matrix<Half>{static_cast<Half*>(output), channels}, values, rows, channel);
    } else {
      write(Matrix<float>{static_cast<float*>(output), channels}, values, rows, channel);
    }
  }

 private:
  template <int N, int Count>
  SPVOX_HOST_DEVICE static SPVOX_INLINE void affine(Pack<float, N> (&values)[Count],
                                                    const float* factors, const float* terms) {
    const auto factor = Pack<float, N>::load(factors);
    const auto term = Pack<float, N>::load(terms);
    SPVOX_UNROLL
    for (auto& run : values) {
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i) run[i] = multiply_add(run[i], factor[i], term[i]);
    }
  }

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void add_residual(Pack<float, N>& run, int row,
                                                   int channel) const {
    if (before_residual.rounds()) {
      SPVOX_AS_VECTOR
      for (int i = 0; i < N; ++i)
        run[i] = static_cast<float>(before_residual.steps(run[i])) * before_residual.step;
    }
    const auto terms = residual.load_steps<N>(row, channel);
    SPVOX_AS_VECTOR
    for (int i = 0; i < N; ++i) run[i] = multiply_add(terms[i], residual.scale.step, run[i]);
  }

  template <class Writer, int N, int Count>
  SPVOX_HOST_DEVICE static SPVOX_INLINE void write(const Writer& writer,
                                                   const Pack<float, N> (&values)[Count],
                                                   const int (&rows)[Count], int channel) {
    SPVOX_UNROLL
    for (int r = 0; r < Count; ++r) {
      if (rows[r] >= 0) writer.store(values[r], rows[r], channel);
    }
  }
};

using Int8Epilogue = Epilogue<std::int8_t>;

}  // namespace spvox::detail
