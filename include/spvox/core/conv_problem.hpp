// One convolution, as a backend's kernel receives it.
#pragma once

#include "spvox/core/epilogue.hpp"
#include "spvox/core/rows.hpp"

namespace spvox::detail {

struct FilterShape {
  int taps;
  int in_channels;
  int out_channels;
};

/// How the convolution of `Device` wants its weights. Each backend specialises it, with the type
/// `Element`, a constructor from `FilterShape`, `size()` and `offset(tap, in, out)`. Elements that
/// no offset names are zero.
template <class T, class Device>
struct FilterLayout;

template <class T, class Device>
struct ConvProblem {
  FilterShape shape;
  const typename FilterLayout<T, Device>::Element* filter;
  const T* input;  // [input_rows, in_channels]
  Rows input_rows;
  Rows output_rows;
  Epilogue<T> epilogue;
};

}  // namespace spvox::detail
