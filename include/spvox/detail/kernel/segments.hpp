// Reduces stretches of consecutive rows, as a tree. Each level turns every 64 rows of a segment
// into one, so a segment's bits depend on neither the threads, nor the capacity, nor other
// segments.
#pragma once

#include <bit>
#include <cstdint>

#include "spvox/detail/kernel/reducers.hpp"
#include "spvox/detail/kernel/tabulate.hpp"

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

/// `Segments` with the memory that they point to.
struct OwnedSegments : Segments {
  Buffer<std::int32_t> owned_starts;
  Buffer<std::int32_t> owned_order;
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

/// The segments of sorted keys, each of which spans `keys_per_segment`.
template <class Key, class Device>
OwnedSegments segments_of_keys(const Device& device, const Key* keys,
                               const Buffer<std::int32_t>& order, Rows rows, int count,
                               Key keys_per_segment) {
  const auto starts = allocate<std::int32_t>(device, count + 1);
  for_each(device, count + 1, FindStarts<Key>{rows, keys, keys_per_segment, starts.get()});
  return {{rows, count, starts.get(), order.get()}, starts, order};
}

template <class Index>
struct KeyIndices {
  const Index* indices;
  int table_rows;
  std::uint32_t* keys;
  std::int32_t* order;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const bool inside = indices[i] >= 0 && indices[i] < table_rows;
    keys[i] = static_cast<std::uint32_t>(inside ? indices[i] : table_rows);
    order[i] = static_cast<std::int32_t>(i);
  }
};

/// For each row of a table, the positions in `indices` that name it, in their order.
template <class Index, class Device>
OwnedSegments segments_of_indices(const Device& device, const Index* indices, int count,
                                  int table_rows) {
  auto order = allocate<std::int32_t>(device, count);
  auto keys = allocate<std::uint32_t>(device, count);
  for_each(device, count, KeyIndices<Index>{indices, table_rows, keys.get(), order.get()});
  sort_by_key(device, keys, order, count,
              static_cast<int>(std::bit_width(static_cast<unsigned>(table_rows) | 1U)));
  return segments_of_keys<std::uint32_t>(device, keys.get(), order, {count}, table_rows, 1);
}

struct Span {
  int begin;
  int end;
  int count;  // what the reducer's `finish` is told
};

/// A reader whose row `r` reduces the rows `spans(r)` of `input` in turn, counted in `order` if
/// that is not null.
template <class Reader, class Reducer, class Spans>
struct ReducedSpans {
  using Sum = typename Reducer::Sum;

  Reader input;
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

/// Writes a row of `target` for each segment.
template <class T, class Device, class Reader, class Reducer>
void reduce_segments(const Device& device, const Segments& segments, const Reader& reader,
                     const Reducer& reducer, Matrix<T> target) {
  const int channels = target.pitch;
  using Sum = typename Reducer::Sum;
  constexpr int fan = TreeLevel::fan;
  const auto rows_above = [&](std::int64_t rows) {
    return Rows{static_cast<int>(rows / fan + segments.count)};
  };
  TreeLevel tree{segments};
  auto partial = tabulate<Sum>(
      device, rows_above(segments.rows.capacity), channels,
      ReducedSpans<Reader, Reducer, TreeLevel>{reader, segments.order, reducer, tree});
  for (int most = ceil_div(segments.rows.capacity, fan);; most = ceil_div(most, fan)) {
    ++tree.level;
    tree.last = most <= fan;
    const ReducedSpans<Matrix<const Sum>, Reducer, TreeLevel> level{
        {partial.data(), channels}, nullptr, reducer, tree};
    if (tree.last) return write_rows(device, {segments.count}, channels, level, target);
    partial = tabulate<Sum>(device, rows_above(partial.extent(0)), channels, level);
  }
}

/// Writes the sum of all rows, or their mean, to `target[channels]`. No rows give zeros.
template <class Sum, class Device, class Reader>
void sum_rows(const Device& device, Rows rows, int channels, const Reader& reader, Sum* target,
              bool mean = false) {
  reduce_segments(device, {rows}, reader, Summing<Sum>{mean}, Matrix<Sum>{target, channels});
}

/// `[1]`: the sum of all values, or their mean.
template <class Sum, class Device, class Reader>
Tensor<Sum, 1, Device> sum_all(const Device& device, Rows rows, int channels, const Reader& reader,
                               bool mean = false) {
  const auto columns = allocate<Sum>(device, channels);
  Tensor<Sum, 1, Device> total(device, {1});
  sum_rows(device, rows, channels, reader, columns.get(), mean);
  sum_rows(device, {channels}, 1, Matrix<const Sum>{columns.get(), 1}, total.data(), mean);
  return total;
}

/// `[1]`: the sum of the products of `a` and `b`.
template <class T, class Device>
Tensor<Accumulator<T>, 1, Device> dot_rows(const Device& device, Rows rows, Matrix<const T> a,
                                           Matrix<const T> b) {
  return sum_all<Accumulator<T>>(device, rows, a.pitch, zip<Accumulator<T>>(Times{}, a, b));
}

/// `[table_rows, channels]`: the sum of the rows of `values` whose index names each row. Sorting
/// the indices makes it repeatable.
template <class Result, class T, class Index, class Device>
Tensor<Result, 2, Device> scatter_sum(const Device& device, Matrix<const T> values,
                                      const Index* indices, int count, int table_rows) {
  Tensor<Result, 2, Device> sums(device, {table_rows, values.pitch});
  if (table_rows == 0) return sums;
  reduce_segments(device, segments_of_indices(device, indices, count, table_rows), values,
                  Summing<Accumulator<T>>{}, Matrix<Result>{sums.data(), values.pitch});
  return sums;
}

}  // namespace spvox::detail
