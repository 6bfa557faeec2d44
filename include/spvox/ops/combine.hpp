// Adds and concatenates tensors that share their rows.
#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <type_traits>

#include "spvox/ops/feature_rows.hpp"

namespace spvox {
namespace detail {

template <class A, class B,
          bool = require_same_device<typename A::device_type, typename B::device_type>>
struct SameKind : std::false_type {};

template <class A, class B>
struct SameKind<A, B, true> : std::is_same<Like<A>, Like<B>> {
  static_assert(std::is_same_v<Like<A>, Like<B>>,
                "spvox: the operands must have one feature type and one dimension, and be all "
                "sparse or all dense");
};

/// True, or a compile error.
template <class A, class... Others>
inline constexpr bool require_same_kind = (SameKind<A, Others>::value && ...);

/// `output` as a result that depends on `other`, which must have its rows. `subject` names it, as
/// in "the residual".
template <class T, int Dim, class Device>
SparseTensor<T, Dim, Device> joined_rows(std::string_view operation,
                                         const SparseTensor<T, Dim, Device>& output,
                                         std::string_view subject,
                                         const SparseTensor<T, Dim, Device>& other) {
  if (!other.coordinates().same_as(output.coordinates())) {
    fail(operation, subject,
         " is not on the output's coordinates, so its rows may be other cells; ",
         "derive both from one input by layers of the same geometry, or use add_union or "
         "features_at");
  }
  return {output.features(), following(other.coordinates(), output.coordinates())};
}

template <class T, class U, class Device>
Tensor<T, 2, Device> joined_rows(std::string_view operation, const Tensor<T, 2, Device>& output,
                                 std::string_view subject, const Tensor<U, 2, Device>& other) {
  if (other.extent(0) == output.extent(0)) return output;
  fail(operation, subject, " has ", other.extent(0), " rows but the output has ", output.extent(0),
       "; give them the same");
}

inline void require_same_channels(std::string_view operation, int channels,
                                  std::string_view subject, int other) {
  if (other == channels) return;
  fail(operation, subject, " has ", other, " channels but the output has ", channels,
       "; project it first");
}

}  // namespace detail

/// `a + b`. Sparse tensors must share their coordinates; `add_union` takes any two.
template <FeatureRows A, FeatureRows B>
[[nodiscard]] detail::Like<A> add(const A& a, const B& b) {
  if constexpr (detail::require_same_kind<A, B>) {
    using T = typename A::value_type;
    detail::RowOperands operands("add", a);
    const int channels = operands.input.pitch;
    const auto second = operands.read("the second term is", detail::matrix_of(b));
    const A rows = detail::joined_rows("add", a, "the second term", b);
    detail::require_same_channels("add", channels, "the second term", second.pitch);
    const auto sum = detail::zip<Accumulator<T>>(detail::Plus{}, operands.input, second);
    return detail::like(rows, detail::tabulate<T>(a.device(), operands.rows, channels, sum));
  }
}

/// The channels of all parts, in their order. Sparse tensors must share their coordinates.
template <FeatureRows First, FeatureRows... Rest>
[[nodiscard]] detail::Like<First> concatenate(const First& first, const Rest&... rest) {
  if constexpr (detail::require_same_kind<First, Rest...>) {
    using T = typename First::value_type;
    detail::RowOperands operands("concatenate", first);
    const detail::Matrix<const T> parts[] = {
        operands.input, operands.read("another part is", detail::matrix_of(rest))...};
    First rows = first;
    ((rows = detail::joined_rows("concatenate", rows, "a part", rest)), ...);
    int channels = 0;
    int granule = 0;
    for (const auto& part : parts) {
      channels += part.pitch;
      granule = std::gcd(granule, part.pitch);
    }
    detail::checked_channels("concatenate", "the sum of the channels", channels);

    const Tensor<T, 2, typename First::device_type> result(first.device(),
                                                           {operands.rows.capacity, channels});
    if (result.size() == 0) return detail::like(rows, result);
    detail::Matrix<T> columns{result.data(), channels};
    for (const auto& part : parts) {
      for_each_run<T>(first.device(), operands.rows, detail::Channels{part.pitch, granule},
                      detail::Transfer{part, columns});
      columns.data += part.pitch;
    }
    return detail::like(rows, result);
  }
}

}  // namespace spvox
