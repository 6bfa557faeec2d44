// Adds and concatenates tensors that share their rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/ops/tracked.hpp"

namespace spvox {
namespace detail {

template <class A, class B,
          bool = require_same_device<typename A::device_type, typename B::device_type>>
struct SameKind : std::false_type {};

template <class A, class B>
struct SameKind<A, B, true> : std::is_same<ResultFor<A>, ResultFor<B>> {
  static_assert(std::is_same_v<ResultFor<A>, ResultFor<B>>,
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
  return {output.features(),
          typed<Dim>(untyped(other.coordinates()).after(untyped(output.coordinates()).checks))};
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

template <class T, class Device>
Tensor<T, 2, Device> concatenate_rows(const Device& device, Rows rows,
                                      std::span<const Matrix<const T>> parts) {
  std::int64_t total = 0;
  int granule = 0;
  for (const auto& part : parts) {
    total += part.pitch;
    granule = std::gcd(granule, part.pitch);
  }
  const int channels = checked_channels("concatenate", "the sum of the channels", total);
  Tensor<T, 2, Device> result(device, {rows.capacity, channels});
  if (result.size() == 0) return result;
  Matrix<T> columns{result.data(), channels};
  for (const auto& part : parts) {
    copy_rows(device, rows, {part.pitch, granule}, part, columns);
    columns.data += part.pitch;
  }
  return result;
}

inline void check_channel_range(std::string_view operation, int begin, int end, int channels) {
  if (0 <= begin && begin < end && end <= channels) return;
  fail(operation, "the channels [", begin, ", ", end, ") must be some of the input's ", channels);
}

template <class T, class Device>
Tensor<T, 2, Device> copy_channels(const RowOperands<T, Device>& operands, int first,
                                   int channels) {
  const int width = operands.input.pitch;
  Tensor<T, 2, Device> part(operands.device(), {operands.rows.capacity, channels});
  if (part.size() == 0) return part;
  copy_rows<T>(operands.device(), operands.rows,
               {channels, std::gcd(std::gcd(first, channels), width)},
               {operands.input.data + first, width}, {part.data(), channels});
  return part;
}

}  // namespace detail

/// `a + b`. Sparse tensors must share their coordinates; `add_union` takes any two.
template <FeatureRows A, FeatureRows B>
[[nodiscard]] detail::ResultFor<A> add(const A& a, const B& b) {
  if constexpr (detail::require_same_kind<A, B>) {
    detail::RowOperands operands("add", a);
    const int channels = operands.input.pitch;
    const auto second = operands.read("the second term is", detail::matrix_of(b));
    const A rows = detail::joined_rows("add", a, "the second term", b);
    detail::require_same_channels("add", channels, "the second term", second.pitch);
    return detail::replace_features(
        rows, detail::add_rows(a.device(), operands.rows, operands.input, second));
  }
}

/// Both terms have the gradient of the sum, so there is no backward function.
template <class A, class B, class Sum>
[[nodiscard]] auto add(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b) {
  return detail::derive_from_both("add", a, b, spvox::add(a.value(), b.value()),
                                  [](const auto& gradient, bool /*first*/) { return gradient; });
}

/// The channels of all parts, in their order. Sparse tensors must share their coordinates.
template <FeatureRows First, FeatureRows... Rest>
[[nodiscard]] detail::ResultFor<First> concatenate(const First& first, const Rest&... rest) {
  if constexpr (detail::require_same_kind<First, Rest...>) {
    using T = typename First::value_type;
    detail::RowOperands operands("concatenate", first);
    const detail::Matrix<const T> parts[] = {
        operands.input, operands.read("another part is", detail::matrix_of(rest))...};
    First rows = first;
    ((rows = detail::joined_rows("concatenate", rows, "a part", rest)), ...);
    return detail::replace_features(
        rows, detail::concatenate_rows<T>(first.device(), operands.rows, parts));
  }
}

/// That of the part which has `channels` from `first_channel` on.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 2, Device> concatenate_backward(
    int first_channel, int channels, const Tensor<U, 2, Device>& gradient) {
  const detail::RowOperands operands("concatenate", gradient);
  const int width = operands.input.pitch;
  if (first_channel < 0 || channels < 0 || channels > width - first_channel) {
    detail::fail("concatenate", channels, " channels from ", first_channel,
                 " on are not within the gradient's ", width);
  }
  return detail::copy_channels(operands, first_channel, channels);
}

template <class First, class... Rest, class Sum>
[[nodiscard]] auto concatenate(const Tracked<First, Sum>& first,
                               const Tracked<Rest, Sum>&... rest) {
  (detail::require_same_tape("concatenate", first, rest), ...);
  const auto part = [](const auto& x) {
    return std::pair(detail::trace_of(x).slot,
                     static_cast<int>(detail::matrix_of(x.value()).extent(1)));
  };
  const std::array parts{part(first), part(rest)...};
  const bool needed =
      std::ranges::any_of(parts, [](const auto& one) { return one.first != nullptr; });
  return detail::derive(detail::trace_of(first).recording,
                        spvox::concatenate(first.value(), rest.value()...), needed,
                        [parts](auto& /*playing*/, const auto& gradient) {
                          int start = 0;
                          for (const auto& [slot, channels] : parts) {
                            if (slot) slot->add(concatenate_backward(start, channels, gradient));
                            start += channels;
                          }
                        });
}

}  // namespace spvox
