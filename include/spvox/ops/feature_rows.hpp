// What lets one row-wise operation take sparse tensors and dense `[rows, channels]` tensors alike.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/detail/kernel/operands.hpp"
#include "spvox/detail/kernel/tabulate.hpp"
#include "spvox/sparse/sparse_tensor.hpp"

namespace spvox {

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
using ResultFor = typename RowsResult<X>::type;

template <class T, int Dim, class Device>
const Tensor<T, 2, Device>& matrix_of(const SparseTensor<T, Dim, Device>& x) {
  require_unmoved("SparseTensor", x.channels() > 0);
  return x.features();
}

template <class T, class Device>
Tensor<T, 2, Device> matrix_of(const Tensor<T, 2, Device>& x) {
  return x;
}

template <class T, int Dim, class Device>
Rows rows_of(std::string_view /*operation*/, const SparseTensor<T, Dim, Device>& x) {
  return untyped(x.coordinates()).rows();
}

template <class T, class Device>
Rows rows_of(std::string_view operation, const Tensor<T, 2, Device>& x) {
  return {checked_rows(operation, x.extent(0), "rows")};
}

/// `features` in the place of those of `x`.
template <class T, int Dim, class Device>
SparseTensor<T, Dim, Device> replace_features(const SparseTensor<T, Dim, Device>& x,
                                              const Tensor<T, 2, Device>& features) {
  return {features, x.coordinates()};
}

template <class U, class T, class Device>
Tensor<T, 2, Device> replace_features(const Tensor<U, 2, Device>& /*x*/,
                                      const Tensor<T, 2, Device>& features) {
  return features;
}

/// `features` on `cells`, which must have the dimension of a `Sparse`.
template <class Sparse, class Device>
Sparse on_cells(const Tensor<typename Sparse::value_type, 2, Device>& features,
                Cells<Device> cells) {
  using Typed = std::remove_cvref_t<decltype(std::declval<Sparse>().coordinates())>;
  return {features, Access::make<Typed>(std::move(cells))};
}

/// The operands of an operation, starting with its input.
template <class T, class Device>
struct RowOperands : Operands<Device> {
  Matrix<const T> input;
  Rows rows;

  template <class X>
  RowOperands(std::string_view name, const X& x, InPlace in_place = InPlace::no)
      : Operands<Device>(name, x.device()),
        input(this->read("its features are", matrix_of(x), in_place)),
        rows(rows_of(name, x)) {}

  /// That of the input's features.
  [[nodiscard]] Shape<2> shape() const { return {rows.capacity, input.pitch}; }
};

template <class X>
RowOperands(std::string_view, const X&, InPlace = InPlace::no)
    -> RowOperands<typename X::value_type, typename X::device_type>;

// A message must be a literal, so each pair of types has an assertion of its own.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define SPVOX_REFUSE_MIX(F, W)                                               \
  static_assert(!std::is_same_v<Features, F> || !std::is_same_v<Weights, W>, \
                "spvox: the features are " #F " but the weights are " #W     \
                "; convert the features with .cast<" #W ">(), or build the layer for " #F);
#define SPVOX_REFUSE_MIXES(F) \
  SPVOX_REFUSE_MIX(F, double) \
  SPVOX_REFUSE_MIX(F, float)  \
  SPVOX_REFUSE_MIX(F, Tf32) SPVOX_REFUSE_MIX(F, Half) SPVOX_REFUSE_MIX(F, BFloat16)
// NOLINTEND(bugprone-macro-parentheses)

template <class Features, class Weights>
struct SameFeatureType : std::false_type {
  static_assert(require_feature_type<Features>);
  SPVOX_REFUSE_MIXES(double)
  SPVOX_REFUSE_MIXES(float)
  SPVOX_REFUSE_MIXES(Tf32)
  SPVOX_REFUSE_MIXES(Half)
  SPVOX_REFUSE_MIXES(BFloat16)
};

#undef SPVOX_REFUSE_MIXES
#undef SPVOX_REFUSE_MIX

template <class T>
struct SameFeatureType<T, T> : std::true_type {};

template <class T, class Device, class X,
          bool = require_same_device<Device, typename X::device_type>>
struct LayerInput : std::false_type {};

template <class T, class Device, class X>
struct LayerInput<T, Device, X, true> : SameFeatureType<typename X::value_type, T> {};

/// True, or a compile error.
template <class T, class Device, class X>
inline constexpr bool require_input = LayerInput<T, Device, X>::value;

/// A tensor that is written, and so has the feature type and the device of `X`. As a parameter it
/// is not deduced, so a tensor of another device gets our sentence.
template <class X>
using OutputRows = Tensor<typename X::value_type, 2, typename X::device_type>;

template <class X>
OutputRows<X> allocate_like(const X& x) {
  return {x.device(), matrix_of(x).shape()};
}

}  // namespace detail

/// A `SparseTensor`, or a `Tensor` of shape `[rows, channels]`. An operation on either returns the
/// same kind, and does not wait unless it says so.
template <class X>
concept FeatureRows = requires { typename detail::ResultFor<X>; };

}  // namespace spvox
