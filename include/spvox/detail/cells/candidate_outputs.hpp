// The active outputs of a regular or transposed convolution, found from its inputs.
#pragma once

#include <cstdint>
#include <numeric>

#include "spvox/detail/cells/fixed_axes.hpp"

namespace spvox::detail {

/// Lists the outputs that each input reaches. On one axis they form an arithmetic progression.
///
/// In a regular convolution the taps that land on an output come every
/// `stride / gcd(stride, dilation)`, so a 3/2/1 layer has 8 candidates to try, not 27.
template <class Key, int Dim>
class CandidateOutputs {
 public:
  /// The outputs of one input, as an odometer that counts down from the last on each axis.
  struct Outputs {
    int size;
    Key key;
    Extents<Dim> count;
    Extents<Dim> turned;
  };

  CandidateOutputs(const Window& window, const Grid& output, const std::int32_t* inputs)
      : window_(window),
        output_(output),
        inputs_{inputs, output.dimensions()},
        spreads_(window.kind == ConvKind::transposed) {
    Key pitch = 1;
    for (int axis = Dim - 1; axis >= 0; pitch *= output_.shape[axis--]) {
      const int own = axis - (Dim - window.dimensions());
      tap_step_[axis] = spreads_ || own < 0 ? 1 : window.tap_step(own);
      output_step_[axis] = window_.dilation[axis] /
                           std::gcd(spreads_ ? 1 : window_.stride[axis], window_.dilation[axis]);
      key_step_[axis] = pitch * output_step_[axis];
    }
  }

  /// The most outputs that one input can have.
  [[nodiscard]] int fanout() const {
    int product = 1;
    for (int axis = 0; axis < Dim; ++axis) {
      product *= (window_.kernel[axis] - 1) / tap_step_[axis] + 1;
    }
    return product;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE Outputs outputs(int row) const {
    const FixedIndex<Dim> index = inputs_[row];
    Outputs outputs{1, static_cast<Key>(index.sample), 0, 0};
    for (int axis = 0; axis < Dim; ++axis) {
      const auto [last, count] = reach(axis, index.position[axis]);
      outputs.key = output_.append(outputs.key, axis, last);
      outputs.count[axis] = count;
      outputs.size *= outputs.count[axis];
    }
    return outputs;
  }

  /// Gives a key on each of the first `outputs.size` calls.
  SPVOX_HOST_DEVICE Key next(Outputs& outputs) const {
    const Key key = outputs.key;
    bool carry = true;
    for (int axis = Dim - 1; axis >= 0; --axis) {
      outputs.turned[axis] += carry;
      outputs.key -= carry ? key_step_[axis] : 0;
      carry = outputs.turned[axis] == outputs.count[axis];
      outputs.key += carry ? key_step_[axis] * outputs.count[axis] : 0;
      outputs.turned[axis] = carry ? 0 : outputs.turned[axis];
    }
    return key;
  }

 private:
  struct Hit {
    int tap;  // counted in the order of falling outputs; past the kernel if there is none
    int output;
  };

  struct Reach {
    int last;
    int count;
  };

  /// Nearly every stride is 1 or 2, and a division would be a third of the work.
  [[nodiscard]] SPVOX_HOST_DEVICE int strides_in(int length, int axis) const {
    const int stride = window_.stride[axis];
    return stride <= 2 ? length >> (stride - 1) : length / stride;
  }

  /// The outputs on `axis` that an input reaches within the grid.
  [[nodiscard]] SPVOX_HOST_DEVICE Reach reach(int axis, int input) const {
    if (!spreads_ && window_.dilation[axis] == 1) {
      // With no branch on the input's parity, which a CPU cannot predict.
      const int padded = input + window_.padding[axis];
      if (padded < 0) return {0, 0};
      const int last = lesser(strides_in(padded, axis), output_.shape[axis] - 1);
      const int past = padded - window_.kernel[axis];
      const int before = past < 0 ? -1 : strides_in(past, axis);
      return {last, greater(last - before, 0)};
    }
    Reach found{0, 0};
    auto [tap, output] = last_hit(axis, input);
    for (; tap < window_.kernel[axis] && output >= 0; tap += tap_step_[axis]) {
      if (output < output_.shape[axis] && found.count++ == 0) found.last = output;
      output -= output_step_[axis];
    }
    return found;
  }

  /// The last output on `axis` that an input reaches, whether or not the grid holds it.
  [[nodiscard]] SPVOX_HOST_DEVICE Hit last_hit(int axis, int input) const {
    const int stride = window_.stride[axis];
    const int dilation = window_.dilation[axis];
    if (spreads_) {
      return {0, input * stride + (window_.kernel[axis] - 1) * dilation - window_.padding[axis]};
    }
    for (int tap = 0; tap < tap_step_[axis]; ++tap) {
      const int start = input + window_.padding[axis] - tap * dilation;
      if (start % stride == 0) return {tap, start / stride};
    }
    return {window_.kernel[axis], 0};
  }

  FixedWindow<Dim> window_;
  FixedGrid<Dim> output_;
  FixedIndices<Dim> inputs_;
  bool spreads_;
  Extents<Dim> tap_step_;
  Extents<Dim> output_step_;
  Key key_step_[Dim]{};
};

}  // namespace spvox::detail
