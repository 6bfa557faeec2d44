// Gives each row the values of its sample. With `add`, `multiply` or `concatenate`, that applies
// them.
#pragma once

#include "spvox/ops/samples/global_pooling.hpp"

namespace spvox {
namespace detail {

/// Whether each sample has a row of its own, among `count`.
template <class X>
bool is_by_sample(const X& x, std::int64_t count) {
  int samples = 1;
  if constexpr (OnCoordinates<X>) samples = x.batch_size();
  if (count == 1 || count == samples) return count > 1;
  fail("broadcast", "the values must have one row, or one for each of the ", samples,
       " samples, got ", count);
}

}  // namespace detail

/// On the rows of `x`, whose features it does not read. `values` is `[batch_size, channels]`, as
/// `global_pool` gives it, or `[1, channels]` for all rows alike. Does not wait.
template <class U, class Device, FeatureRows X>
[[nodiscard]] detail::ResultFor<X> broadcast(const Tensor<U, 2, Device>& values, const X& x) {
  using T = std::remove_const_t<U>;
  if constexpr (detail::require_input<T, Device, X>) {
    detail::Operands<Device> operands("broadcast", x.device());
    const detail::Matrix<const T> table = operands.read("the values are", values);
    const detail::Rows rows = detail::rows_of("broadcast", x);
    const int channels = detail::checked_channels("broadcast", "channels", table.pitch);
    const Tensor<T, 2, Device> result(x.device(), {rows.capacity, channels});
    const detail::Matrix<T> target{result.data(), channels};
    if (!detail::is_by_sample(x, values.extent(0))) {
      detail::copy_rows<T>(x.device(), rows, channels, {table.data, 0}, target);
    } else if constexpr (detail::OnCoordinates<X>) {
      const detail::OfSample<T> own{detail::untyped(x.coordinates()).index_matrix(), table};
      detail::unpool_samples<T>(x.device(), {rows}, {nullptr, channels}, own, Reduction::sum,
                                target);
    }
    return detail::replace_features(x, result);
  }
}

/// That of `values`, which had `count` rows.
template <FeatureRows X>
[[nodiscard]] detail::OutputRows<X> broadcast_backward(std::int64_t count, const X& x,
                                                       const detail::OutputGradient<X>& gradient) {
  detail::Operands<typename X::device_type> operands("broadcast", x.device());
  detail::OwnedSegments samples{{detail::rows_of("broadcast", x)}, {}, {}};
  const auto values =
      detail::read_gradient(operands, gradient, {samples.rows.capacity, gradient.extent(1)});
  if (detail::is_by_sample(x, count)) {
    if constexpr (detail::OnCoordinates<X>)
      samples = detail::segments_of_samples("broadcast", *detail::untyped(x.coordinates()));
  }
  detail::OutputRows<X> sums(x.device(), {count, values.pitch});
  detail::pool_samples(x.device(), samples, values, Reduction::sum, {sums.data(), values.pitch});
  return sums;
}

template <class Values, class X, class Sum>
[[nodiscard]] auto broadcast(const Tracked<Values, Sum>& values, const Tracked<X, Sum>& x) {
  detail::require_same_tape("broadcast", values, x);
  return detail::derive_from(values, spvox::broadcast(values.value(), x.value()),
                             [count = values.extent(0), rows = x.value()](const auto& gradient) {
                               return broadcast_backward(count, rows, gradient);
                             });
}

}  // namespace spvox
