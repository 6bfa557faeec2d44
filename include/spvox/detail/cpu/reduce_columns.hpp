// The totals of each channel on the CPU, as a tree in which each level turns 64 rows into one.
#pragma once

#include <cstdint>

#include "spvox/detail/cpu/runs.hpp"
#include "spvox/detail/kernel/column_totals.hpp"

namespace spvox::detail {

template <class Source, class Columns>
struct ColumnLevel {
  static constexpr int fan = 64;

  Source source;
  int count;  // of its rows
  PartTotals<Columns> parts;

  template <int N>
  SPVOX_INLINE void visit(std::int64_t part, int channel) const {
    const int first = static_cast<int>(part) * fan;
    parts.store(source.template over<N>(first, first + lesser(fan, count - first), 1, channel),
                part, channel);
  }
};

template <class T, class Columns>
void reduce_columns(const Cpu& cpu, Rows rows, int channels, const Columns& columns) {
  using Sum = typename Columns::Sum;
  constexpr int fan = ColumnLevel<Columns, Columns>::fan;
  int count = rows.count();
  PartTotals<Columns> parts{{nullptr, channels}, count, 1};
  Buffer<Sum> memory;
  const auto reduce = [&]<class Source>(const Source source) {
    const auto next = allocate<Sum>(cpu, std::int64_t{2} * ceil_div(count, fan) * channels);
    parts.values.data = next.get();
    parts.span *= fan;
    using Level = ColumnLevel<Source, Columns>;
    run_over_rows<RunsKernel<Sum, Level>>(cpu, {ceil_div(count, fan)}, channels,
                                          Level{source, count, parts}, fan / 4);
    count = ceil_div(count, fan);
    memory = next;
  };
  reduce(columns);
  while (count > 1) reduce(parts);
  for (int channel = 0; channel < channels; ++channel)
    columns.finish(channel, parts.template over<1>(0, count, 1, channel));
}

}  // namespace spvox::detail
