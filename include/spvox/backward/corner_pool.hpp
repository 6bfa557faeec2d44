// The gradient of corner pooling.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/backward/gradient.hpp"
#include "spvox/ops/corner_pool.hpp"

namespace spvox {
namespace detail {

/// Walks one line of the scan. The cells that one maximum covers follow each other, so their
/// gradients need only a running sum.
template <class T>
struct ScanBackward {
  using Sum = Accumulator<T>;

  CornerScan scan;
  std::int64_t height;
  std::int64_t width;
  const T* map;
  const T* gradient;
  T* result;  // zero

  SPVOX_HOST_DEVICE void operator()(std::int64_t line) const {
    const std::int64_t length = scan.vertical ? height : width;
    const std::int64_t stride = scan.vertical ? width : 1;
    const std::int64_t first =
        scan.vertical ? line / width * height * width + line % width : line * width;
    std::int64_t at = first + (scan.backwards ? (length - 1) * stride : 0);
    std::int64_t winner = at;
    Sum best = convert<Sum>(map[at]);
    Sum sum = 0;
    for (std::int64_t step = 0; step < length; ++step, at += scan.backwards ? -stride : stride) {
      if (const Sum value = convert<Sum>(map[at]); !is_nan(best) && !(value <= best)) {
        result[winner] = convert<T>(sum);
        winner = at;
        best = value;
        sum = 0;
      }
      sum += convert<Sum>(gradient[at]);
    }
    result[winner] = convert<T>(sum);
  }
};

}  // namespace detail

/// Each cell's gradient goes to the earliest of its maxima in the order of the scan.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 4, Device> corner_pool_backward(
    const Tensor<U, 4, Device>& map, CornerSide side,
    const std::type_identity_t<Tensor<const U, 4, Device>>& gradient) {
  using T = std::remove_const_t<U>;
  detail::Operands<Device> operands("corner_pool", map.device());
  const auto values = detail::read_gradient(operands, gradient, map.shape());
  auto result = Tensor<T, 4, Device>::zeros(map.device(), map.shape());
  if (result.size() == 0) return result;
  const detail::CornerScan scan(side);
  for_each(map.device(), map.size() / map.extent(scan.vertical ? 2 : 3),
           detail::ScanBackward<T>{scan, map.extent(2), map.extent(3), map.data(), values.data,
                                   result.data()});
  return result;
}

}  // namespace spvox
