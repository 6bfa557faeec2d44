// Readers that are made of other readers.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/matrix.hpp"
#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

/// `function(a, b, ...)` of the readers' values, each converted to `Sum`. Make it with `zip`.
template <class Sum, class Function, class... Readers>
struct Zipped {
  Function function;

  template <int N, class... Runs>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t /*row*/,
                                                                 int /*channel*/,
                                                                 const Runs&... runs) const {
    Pack<Sum, N> result;
    for (int i = 0; i < N; ++i) result[i] = function(runs[i]...);
    return result;
  }
};

template <class Sum, class Function, class First, class... Rest>
struct Zipped<Sum, Function, First, Rest...> {
  First first;
  Zipped<Sum, Function, Rest...> rest;

  template <int N, class... Runs>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row, int channel,
                                                                 const Runs&... runs) const {
    return rest.template load<N>(row, channel, runs..., load_as<Sum, N>(first, row, channel));
  }
};

template <class Sum, class Function>
SPVOX_HOST_DEVICE SPVOX_INLINE Zipped<Sum, Function> zip(const Function& function) {
  return {function};
}

template <class Sum, class Function, class First, class... Rest>
SPVOX_HOST_DEVICE SPVOX_INLINE Zipped<Sum, Function, First, Rest...> zip(const Function& function,
                                                                         const First& first,
                                                                         const Rest&... rest) {
  return {first, zip<Sum>(function, rest...)};
}

struct Plus {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return a + b;
  }
};

struct Minus {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return a - b;
  }
};

struct Times {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return a * b;
  }
};

struct SquaredDistance {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return (a - b) * (a - b);
  }
};

template <class Sum, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> repeated(Sum value) {
  Pack<Sum, N> run;
  for (int i = 0; i < N; ++i) run[i] = value;
  return run;
}

template <class Sum>
struct Constant {
  Sum value;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t /*row*/,
                                                                 int /*channel*/) const {
    return repeated<Sum, N>(value);
  }
};

/// The same `values[channels]` in every row.
template <class Sum>
SPVOX_HOST_DEVICE SPVOX_INLINE Matrix<const Sum> per_channel(const Sum* values) {
  return {values, 0};
}

/// `values[row * stride]` in every channel.
template <class Sum>
struct PerRow {
  const Sum* values;
  int stride;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int /*channel*/) const {
    return repeated<Sum, N>(values[row * stride]);
  }
};

/// A reader whose row `r` is row `indices[r]` of a table, or zeros if the table has no such row.
template <class T, class Index = std::int32_t>
struct Gathered {
  Matrix<const T> table;
  Rows table_rows;
  const Index* indices;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<T, N> load(std::int64_t row,
                                                               int channel) const {
    const Index index = indices[row];
    if (index < 0 || index >= table_rows.count()) return {};
    return table.template load<N>(index, channel);
  }
};

}  // namespace spvox::detail
