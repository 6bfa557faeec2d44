// Writes out what a reader gives.
#pragma once

#include "spvox/core/tensor.hpp"
#include "spvox/detail/kernel/readers.hpp"

namespace spvox::detail {

template <class T, class Device, class Reader>
void write_rows(const Device& device, Rows rows, Channels channels, const Reader& reader,
                Matrix<T> target) {
  for_each_run<T>(device, rows, channels, Transfer{reader, target});
}

/// A new tensor that holds what `reader` gives, in runs that suit `Runs`.
template <class T, class Runs = T, class Device, class Reader>
Tensor<T, 2, Device> tabulate(const Device& device, Rows rows, Channels channels,
                              const Reader& reader) {
  Tensor<T, 2, Device> result(device, {rows.capacity, channels.count});
  for_each_run<Runs>(device, rows, channels,
                     Transfer{reader, Matrix<T>{result.data(), channels.count}});
  return result;
}

// Several operators come down to one of these. Unlike a primitive, each is one function on every
// device, which `spvox::compiled` can hold.

template <class Body, class Device>
void run_each(const Device& device, std::int64_t count, const Body& body) {
  for_each(device, count, body);
}

template <class T, class Device>
void copy_rows(const Device& device, Rows rows, Channels channels, Matrix<const T> values,
               Matrix<T> target) {
  write_rows(device, rows, channels, values, target);
}

template <class T, class Device>
Tensor<T, 2, Device> add_rows(const Device& device, Rows rows, Matrix<const T> a,
                              Matrix<const T> b) {
  return tabulate<T>(device, rows, a.pitch, zip<Accumulator<T>>(Plus{}, a, b));
}

template <class T, class Device>
Tensor<T, 2, Device> scale_rows(const Device& device, Rows rows, Matrix<const T> values,
                                double factor) {
  using Sum = Accumulator<T>;
  return tabulate<T>(device, rows, values.pitch,
                     zip<Sum>(Times{}, values, Constant<Sum>{static_cast<Sum>(factor)}));
}

template <class Result, class T, class Index, class Device>
Tensor<Result, 2, Device> take_rows(const Device& device, Rows rows,
                                    const Gathered<T, Index>& gathered) {
  return tabulate<Result>(device, rows, gathered.table.pitch, gathered);
}

}  // namespace spvox::detail
