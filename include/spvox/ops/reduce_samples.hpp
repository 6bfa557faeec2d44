// Reduces all rows of each sample, as a tree. Each level turns every 64 rows of a sample into one,
// so a sample's bits depend on neither the threads nor the rest of its batch.
#pragma once

#include <cstdint>
#include <string_view>

#include "spvox/ops/feature_rows.hpp"
#include "spvox/ops/reduce_spans.hpp"

namespace spvox::detail {

/// Keys have the batch index highest, so a sample's rows are neighbours in key order.
template <class Key>
struct FindSampleStarts {
  Rows rows;
  const Key* keys;
  Key volume;
  std::int32_t* starts;  // [batch size + 1]

  SPVOX_HOST_DEVICE void operator()(std::int64_t sample) const {
    starts[sample] = lower_bound(keys, rows.count(), static_cast<Key>(sample * volume));
  }
};

/// The spans that one level of the tree reduces. Sample `s`, which starts at row `b` of a level,
/// starts at row `b / fan + s` of the next: that leaves it room, and takes no scan.
struct SampleTree {
  static constexpr int fan = 64;

  const std::int32_t* starts;
  int batch_size;
  int level = 0;      // of the rows that are read
  bool last = false;  // it gives one row for each sample

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int row) const {
    if (last) return rows_at(level, row);
    int sample = 0;
    for (int left = batch_size; left > 1; left -= left / 2) {
      if (rows_at(level + 1, sample + left / 2).begin <= row) sample += left / 2;
    }
    const Span all = rows_at(level, sample);
    const Span parents = rows_at(level + 1, sample);
    if (row >= parents.end) return {0, 0, 1};
    const int begin = all.begin + (row - parents.begin) * fan;
    return {begin, lesser(begin + fan, all.end), 1};
  }

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Span rows_at(int depth, int sample) const {
    const int count = starts[sample + 1] - starts[sample];
    int begin = starts[sample];
    int size = count;
    for (int i = 0; i < depth; ++i) {
      begin = begin / fan + sample;
      size = ceil_div(size, fan);
    }
    return {begin, begin + size, count};
  }
};

/// `[batch size, channels]`.
template <class T, int Dim, class Device, class Reducer>
Tensor<T, 2, Device> reduce_samples(std::string_view operation,
                                    const SparseTensor<T, Dim, Device>& x, const Reducer& reducer) {
  using Sum = Accumulator<T>;
  const RowOperands operands(operation, x);
  const Device& device = x.device();
  const Sites<Dim, Device>& sites = sites_of(x.coordinates());
  const int samples = checked_rows(operation, x.batch_size(), "samples");
  const int channels = x.channels();
  const auto starts = allocate<std::int32_t>(device, samples + 1);
  sites.grid.with_key_type([&]<class Key>(Key) {
    for_each(device, samples + 1,
             FindSampleStarts<Key>{operands.rows, sites.template keys_as<Key>(),
                                   static_cast<Key>(volume(x.shape())), starts.get()});
  });

  SampleTree tree{starts.get(), samples};
  const auto rows_above = [&](std::int64_t rows) {
    return Rows{static_cast<int>(rows / tree.fan + samples)};
  };
  auto partial = tabulate<Sum>(
      device, rows_above(operands.rows.capacity), channels,
      ReducedSpans<T, Reducer, SampleTree>{operands.input, sites.order.get(), reducer, tree});
  for (int most = ceil_div(operands.rows.capacity, tree.fan);; most = ceil_div(most, tree.fan)) {
    ++tree.level;
    tree.last = most <= tree.fan;
    const ReducedSpans<Sum, Reducer, SampleTree> level{
        {partial.data(), channels}, nullptr, reducer, tree};
    if (tree.last) return tabulate<T>(device, {samples}, channels, level);
    partial = tabulate<Sum>(device, rows_above(partial.extent(0)), channels, level);
  }
}

}  // namespace spvox::detail
