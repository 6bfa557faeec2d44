// Reduces stretches of consecutive rows, as a tree. Each level turns every 64 rows of a segment
// into one, so a segment's bits depend on neither the threads, nor the capacity, nor other
// segments.
#pragma once

#include <cstdint>

#include "spvox/core/reducers.hpp"
#include "spvox/ops/feature_rows.hpp"

namespace spvox::detail {

struct Segments {
  Rows rows;
  int count = 1;
  const std::int32_t* starts = nullptr;  // [count + 1]; null for one segment of all rows
  const std::int32_t* order = nullptr;   // the row at each position; null if that is the position

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE int start(int segment) const {
    return starts ? starts[segment] : segment * rows.count();
  }
};

template <class Key>
struct FindStarts {
  Rows rows;
  const Key* keys;
  Key keys_per_segment;
  std::int32_t* starts;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    starts[i] = lower_bound(keys, rows.count(), static_cast<Key>(i * keys_per_segment));
  }
};

/// `Segments::starts` for sorted keys, of which each segment spans `keys_per_segment`.
template <class Key, class Device>
Buffer<std::int32_t> segment_starts(const Device& device, const Key* keys, Rows rows, int segments,
                                    Key keys_per_segment) {
  auto starts = allocate<std::int32_t>(device, segments + 1);
  for_each(device, segments + 1, FindStarts<Key>{rows, keys, keys_per_segment, starts.get()});
  return starts;
}

struct Span {
  int begin;
  int end;
  int count;  // what the reducer's `finish` is told
};

/// A source whose row `r` reduces the rows `spans(r)` of `input` in turn, counted in `order` if
/// that is not null.
template <class Source, class Reducer, class Spans>
struct ReducedSpans {
  using Sum = typename Reducer::Sum;

  Source input;
  const std::int32_t* order;
  Reducer reducer;
  Spans spans;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const Span span = spans(static_cast<int>(row));
    auto total = repeated<Sum, N>(reducer.initial());
    for (int at = span.begin; at < span.end; ++at) {
      reducer.add(total, load_as<Sum, N>(input, order ? order[at] : at, channel), 0, channel);
    }
    reducer.finish(total, span.count);
    return total;
  }
};

/// The spans that one level of the tree reduces. Segment `s`, which starts at row `b` of a level,
/// starts at row `b / fan + s` of the next: that leaves it room, and takes no scan.
struct TreeLevel {
  static constexpr int fan = 64;

  Segments segments;
  int level = 0;      // of the rows that are read
  bool last = false;  // it gives one row for each segment

  SPVOX_HOST_DEVICE SPVOX_INLINE Span operator()(int row) const {
    if (last) return rows_at(level, row);
    int segment = 0;
    for (int left = segments.count; left > 1; left -= left / 2) {
      if (rows_at(level + 1, segment + left / 2).begin <= row) segment += left / 2;
    }
    const Span all = rows_at(level, segment);
    const Span parents = rows_at(level + 1, segment);
    if (row >= parents.end) return {0, 0, 1};
    const int begin = all.begin + (row - parents.begin) * fan;
    return {begin, lesser(begin + fan, all.end), 1};
  }

  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Span rows_at(int depth, int segment) const {
    int begin = segments.start(segment);
    const int count = segments.start(segment + 1) - begin;
    int size = count;
    for (int i = 0; i < depth; ++i) {
      begin = begin / fan + segment;
      size = ceil_div(size, fan);
    }
    return {begin, begin + size, count};
  }
};

/// `[segments.count, channels]`.
template <class T, class Device, class Source, class Reducer>
Tensor<T, 2, Device> reduce_segments(const Device& device, const Segments& segments,
                                     Channels channels, const Source& source,
                                     const Reducer& reducer) {
  using Sum = typename Reducer::Sum;
  constexpr int fan = TreeLevel::fan;
  const auto rows_above = [&](std::int64_t rows) {
    return Rows{static_cast<int>(rows / fan + segments.count)};
  };
  TreeLevel tree{segments};
  auto partial = tabulate<Sum>(
      device, rows_above(segments.rows.capacity), channels,
      ReducedSpans<Source, Reducer, TreeLevel>{source, segments.order, reducer, tree});
  for (int most = ceil_div(segments.rows.capacity, fan);; most = ceil_div(most, fan)) {
    ++tree.level;
    tree.last = most <= fan;
    const ReducedSpans<Matrix<const Sum>, Reducer, TreeLevel> level{
        {partial.data(), channels.count}, nullptr, reducer, tree};
    if (tree.last) return tabulate<T>(device, {segments.count}, channels, level);
    partial = tabulate<Sum>(device, rows_above(partial.extent(0)), channels, level);
  }
}

/// `[channels]`: the sum of all rows, or their mean. No rows give zeros.
template <class Sum, class Device, class Source>
Tensor<Sum, 1, Device> sum_rows(const Device& device, Rows rows, int channels, const Source& source,
                                bool mean = false) {
  return reduce_segments<Sum>(device, {rows}, channels, source, Summing<Sum>{mean})
      .template reshape<1>({channels});
}

/// The samples of some sites. Keys have the batch index highest, so a sample's rows are neighbours
/// in key order.
class Samples {
 public:
  template <int Dim, class Device>
  Samples(std::string_view operation, const Sites<Dim, Device>& sites)
      : segments_{sites.rows.view(), checked_rows(operation, sites.grid.batch_size, "samples"),
                  nullptr, sites.order.get()} {
    starts_ = sites.grid.with_key_type([&]<class Key>(Key) {
      return segment_starts(sites.device(), sites.template keys_as<Key>(), segments_.rows,
                            segments_.count, static_cast<Key>(volume(sites.grid.shape)));
    });
    segments_.starts = starts_.get();
  }

  [[nodiscard]] const Segments& segments() const { return segments_; }

 private:
  Segments segments_;
  Buffer<std::int32_t> starts_;
};

/// `[batch size, channels]`.
template <class T, int Dim, class Device, class Reducer>
Tensor<T, 2, Device> reduce_samples(std::string_view operation,
                                    const SparseTensor<T, Dim, Device>& x, const Reducer& reducer) {
  const RowOperands operands(operation, x);
  const Samples samples(operation, sites_of(x.coordinates()));
  return reduce_segments<T>(x.device(), samples.segments(), x.channels(), operands.input, reducer);
}

}  // namespace spvox::detail
