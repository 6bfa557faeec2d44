// Two totals of each channel over all rows, in one pass. `reduce_columns` takes *columns*, with:
//
//   over<N>(first, end, step, channel)  the `Totals` of every `step`th row of a stretch
//   merge(earlier, later)               static; adds the `Totals` of later rows to the earlier ones
//   finish(channel, totals)             uses those of all rows, once for each channel
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/matrix.hpp"

namespace spvox::detail {

template <class Sum, int N>
struct Totals {
  Pack<Sum, N> first;
  Pack<Sum, N> second;
  int rows;
};

/// The totals of stretches of `span` rows. These have an `over` as well, so they can be reduced.
template <class Columns>
struct PartTotals {
  using Sum = typename Columns::Sum;

  Matrix<Sum> values;  // [2 * parts, channels]
  int rows;
  std::int64_t span;

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void store(const Totals<Sum, N>& totals, std::int64_t part,
                                            int channel) const {
    values.store(totals.first, 2 * part, channel);
    values.store(totals.second, 2 * part + 1, channel);
  }

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Totals<Sum, N> over(int first, int end, int step,
                                                                   int channel) const {
    Totals<Sum, N> totals{};
    SPVOX_UNROLL_LOADS
    for (std::int64_t part = first; part < end; part += step) {
      const Totals<Sum, N> next{values.template load<N>(2 * part, channel),
                                values.template load<N>(2 * part + 1, channel),
                                static_cast<int>(lesser(span, rows - part * span))};
      Columns::merge(totals, next);
    }
    return totals;
  }
};

}  // namespace spvox::detail
