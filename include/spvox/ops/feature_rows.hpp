// What lets one row-wise operation take sparse tensors and dense `[rows, channels]` tensors alike.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/core/operands.hpp"
#include "spvox/core/sources.hpp"
#include "spvox/core/sparse_tensor.hpp"

namespace spvox {

/// A tensor whose gradient is being recorded; see `Tape`. A layer that is given one calls `record`,
/// which only spvox/training.hpp defines, so inference compiles none of it.
template <class X, class Sum>
class Tracked;

namespace detail {

/// `type` is what an operation on an `X` returns.
template <class X>
struct RowsResult {};

template <class T, int Dim, class Device>
struct RowsResult<SparseTensor<T, Dim, Device>> {
  using type = SparseTensor<T, Dim, Device>;
};

template <class T, class Device>
struct RowsResult<Tensor<T, 2, Device>> {
  using type = Tensor<std::remove_const_t<T>, 2, Device>;
};

/// The form of an `X` that also takes one which is read-only.
template <class X>
struct ReadOnly {
  using type = X;
};

template <class T, int Rank, class Device>
struct ReadOnly<Tensor<T, Rank, Device>> {
  using type = Tensor<const T, Rank, Device>;
};

template <class X, class Sum>
struct ReadOnly<Tracked<X, Sum>> {
  using type = Tracked<typename ReadOnly<X>::type, Sum>;
};

template <class X>
using Like = typename RowsResult<X>::type;

template <class T, int Dim, class Device>
const Tensor<T, 2, Device>& matrix_of(const SparseTensor<T, Dim, Device>& x) {
  return x.features();
}

template <class T, class Device>
Tensor<T, 2, Device> matrix_of(const Tensor<T, 2, Device>& x) {
  return x;
}

template <class T, int Dim, class Device>
Rows rows_of(std::string_view /*operation*/, const SparseTensor<T, Dim, Device>& x) {
  return rows_of(x.coordinates());
}

template <class T, class Device>
Rows rows_of(std::string_view operation, const Tensor<T, 2, Device>& x) {
  return {checked_rows(operation, x.extent(0), "rows")};
}

/// `features` in the place of those of `x`.
template <class T, int Dim, class Device>
SparseTensor<T, Dim, Device> like(const SparseTensor<T, Dim, Device>& x,
                                  const Tensor<T, 2, Device>& features) {
  return {features, x.coordinates()};
}

template <class U, class T, class Device>
Tensor<T, 2, Device> like(const Tensor<U, 2, Device>& /*x*/, const Tensor<T, 2, Device>& features) {
  return features;
}

/// The operands of an operation, starting with its input.
template <class T, class Device>
struct RowOperands : Operands<Device> {
  Matrix<const T> input;
  Rows rows;

  template <class X>
  RowOperands(std::string_view name, const X& x)
      : Operands<Device>(name, x.device()),
        input(this->read("its features are", matrix_of(x))),
        rows(rows_of(name, x)) {}

  void require_channels(int channels, std::string_view option) const {
    if (input.pitch == channels) return;
    fail(this->operation(), "the input has ", input.pitch, " channels but the layer takes ",
         channels, "; give it .", option, " = ", input.pitch);
  }
};

template <class X>
RowOperands(std::string_view, const X&)
    -> RowOperands<typename X::value_type, typename X::device_type>;

/// A new tensor that holds what `source` gives, in runs that suit `Runs`.
template <class T, class Runs = T, class Device, class Source>
Tensor<T, 2, Device> tabulate(const Device& device, Rows rows, Channels channels,
                              const Source& source) {
  Tensor<T, 2, Device> result(device, {rows.capacity, channels.count});
  for_each_run<Runs>(device, rows, channels,
                     Transfer{source, Matrix<T>{result.data(), channels.count}});
  return result;
}

}  // namespace detail

/// A `SparseTensor`, or a `Tensor` of shape `[rows, channels]`. An operation on either returns the
/// same kind, and does not wait unless it says so.
template <class X>
concept FeatureRows = requires { typename detail::Like<X>; };

}  // namespace spvox
