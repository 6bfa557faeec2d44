// The functions of one row that a `Network` has nodes for, and no layer computes.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/ops/rows/softmax.hpp"

namespace spvox::detail {

struct RowFunction {
  enum class Kind : std::uint8_t { tanh, exp, elu, clip, normalize, log_softmax, slice };

  Kind kind = Kind::tanh;
  /// ELU's alpha, or the least length by which `normalize` divides, is `low`.
  float low = 0;
  float high = 0;
  /// Channel `c` of a slice is the input's `first + c * step`.
  int first = 0;
  int step = 1;
};

/// They share one kernel, since they are rare and cheap.
template <class Sum>
struct OfEachValue {
  RowFunction function;

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const {
    const Sum low = function.low;
    const Sum high = function.high;
    switch (function.kind) {
      case RowFunction::Kind::tanh: return std::tanh(x);
      case RowFunction::Kind::exp: return std::exp(x);
      case RowFunction::Kind::elu: return x > 0 ? x : low * std::expm1(x);
      default: return x > high || low > high ? high : x < low ? low : x;
    }
  }
};

template <class T>
struct OfWholeRow {
  using Sum = Accumulator<T>;

  RowFunction function;
  Matrix<const T> input;
  Matrix<T> output;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    if (function.kind == RowFunction::Kind::normalize) {
      const Sum length = std::sqrt(row.reduce(Plus{}, 0, zip<Sum>(Times{}, input, input)));
      const Constant<Sum> factor{1 / maximum(length, static_cast<Sum>(function.low))};
      return row.copy(zip<Sum>(Times{}, input, factor), output);
    }
    const Sum largest = row.reduce(Larger{}, -static_cast<Sum>(INFINITY), input);
    const Constant<Sum> total{
        std::log(row.reduce(Plus{}, 0, zip<Sum>(ShareBelow<Sum>{largest}, input)))};
    row.copy(zip<Sum>(Minus{}, zip<Sum>(Minus{}, input, Constant<Sum>{largest}), total), output);
  }
};

template <class T>
struct SliceChannels {
  RowFunction function;
  Rows rows;
  Matrix<const T> input;
  Matrix<T> output;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / output.pitch;
    const std::int64_t channel = function.first + (i - row * output.pitch) * function.step;
    if (row < rows.count()) output.data[i] = input.data[row * input.pitch + channel];
  }
};

template <class T, class Device>
void apply_row_function(const Device& device, Rows rows, const RowFunction& function,
                        Matrix<const T> input, Matrix<T> output) {
  using Sum = Accumulator<T>;
  if (function.kind == RowFunction::Kind::slice) {
    for_each(device, std::int64_t{rows.capacity} * output.pitch,
             SliceChannels<T>{function, rows, input, output});
  } else if (function.kind >= RowFunction::Kind::normalize) {
    for_each_row<T>(device, rows, input.pitch, OfWholeRow<T>{function, input, output});
  } else {
    write_rows(device, rows, input.pitch, zip<Sum>(OfEachValue<Sum>{function}, input), output);
  }
}

}  // namespace spvox::detail
