// Reduces stretches of consecutive rows, one after the other so that the bits are repeatable.
#pragma once

#include <cstdint>

#include "spvox/core/reducers.hpp"

namespace spvox::detail {

struct Span {
  int begin;
  int end;
  int count;  // what the reducer's `finish` is told
};

/// A source whose row `r` reduces the rows `spans(r)` of `input`, counted in `order` if not null.
template <class T, class Reducer, class Spans>
struct ReducedSpans {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  const std::int32_t* order;
  Reducer reducer;
  Spans spans;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const Span span = spans(static_cast<int>(row));
    Pack<Sum, N> total;
    for (int i = 0; i < N; ++i) total[i] = reducer.initial();
    for (int at = span.begin; at < span.end; ++at) {
      reducer.add(total, load_as<Sum, N>(input, order ? order[at] : at, channel), 0, channel);
    }
    reducer.finish(total, span.count);
    return total;
  }
};

}  // namespace spvox::detail
