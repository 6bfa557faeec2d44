// One operation over indice pairs, as a backend's kernel receives it.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/epilogue.hpp"
#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// Indice pairs in the form that the convolution of `Device` reads. Each backend specialises it.
template <class Device>
struct PairTable;

/// A convolution kernel multiplies an `Input` by a `Weight`, adds the products in `Sum`, and stores
/// an `Output`.
template <class InputType, class WeightType, class SumType, class OutputType>
struct ConvTypes {
  using Input = InputType;
  using Weight = WeightType;
  using Sum = SumType;
  using Output = OutputType;
};

/// The types of a layer whose features are `T` throughout.
template <class T>
using TypesOf = ConvTypes<T, T, Accumulator<T>, T>;

/// Each of the groups maps its own `group_inputs` channels to its own `group_outputs`.
struct FilterShape {
  int taps;
  int groups;
  int group_inputs;
  int group_outputs;

  [[nodiscard]] int in_channels() const { return groups * group_inputs; }
  [[nodiscard]] int out_channels() const { return groups * group_outputs; }
  [[nodiscard]] std::int64_t weights() const {
    return std::int64_t{out_channels()} * taps * group_inputs;
  }
  [[nodiscard]] bool depthwise() const { return group_inputs == 1 && group_outputs == 1; }
};

/// How the convolution of `Device` wants its weights. Each backend specialises it, with the type
/// `Element`, a constructor from `FilterShape`, `size()` and `offset(tap, group, in, out)`, whose
/// channels count within the group. Elements that no offset names are zero.
template <class Types, class Device>
struct FilterLayout;

/// What `multiply_windows` and `reduce_windows` read and write.
template <class Types, class Device>
struct ConvProblem {
  /// Null if each row reads only itself, through one tap.
  const PairTable<Device>* pairs;
  Matrix<const typename Types::Input> input;
  Rows input_rows;
  Rows output_rows;
  Epilogue<typename Types::Output> epilogue;
};

/// What `weight_gradient` reads. It writes `[out_channels, taps, group_inputs]`.
template <class T, class Device>
struct WeightGradientProblem {
  const PairTable<Device>* pairs;
  FilterShape shape;
  Matrix<const T> input;
  Rows input_rows;
  Matrix<const T> gradient;  // of the output
  Rows output_rows;
};

}  // namespace spvox::detail
