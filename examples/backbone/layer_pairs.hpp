// The pairs of a layer that a model shows to its observer.
#pragma once

namespace backbone {

template <class Conv, class Sparse>
auto pairs_of(const Conv& conv, const Sparse& input, const Sparse& output) {
  if constexpr (requires { conv.pairs(input.coordinates()); }) {
    return conv.pairs(input.coordinates());
  } else {
    return conv.pairs(input.coordinates(), output.coordinates());
  }
}

}  // namespace backbone
