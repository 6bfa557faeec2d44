// For observers of a model that want each layer's indice pairs.
#pragma once

namespace example {

/// The pairs by which `conv` made `out` from `in`. An inverse convolution needs both.
template <class Conv, class Sparse>
auto pairs_between(const Conv& conv, const Sparse& in, const Sparse& out) {
  if constexpr (requires { conv.pairs(in.coordinates()); }) {
    return conv.pairs(in.coordinates());
  } else {
    return conv.pairs(in.coordinates(), out.coordinates());
  }
}

}  // namespace example
