// Corner pooling, for keypoint heads on a dense map.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/detail/kernel/reducers.hpp"
#include "spvox/ops/tracked.hpp"

namespace spvox {

/// The side that gathers the maximum: `top` scans up from the last row, `bottom` down from the
/// first, `left` from the last column and `right` from the first.
enum class CornerSide : std::uint8_t { top, bottom, left, right };

namespace detail {

struct CornerScan {
  bool vertical;
  bool backwards;

  explicit CornerScan(CornerSide side)
      : vertical(side == CornerSide::top || side == CornerSide::bottom),
        backwards(side == CornerSide::top || side == CornerSide::left) {}
};

/// A run of neighbouring columns walks one plane.
template <class T>
struct ScanColumns {
  Matrix<const T> input;  // [planes * height, width]
  Matrix<T> output;
  int height;
  bool backwards;

  template <int N>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t plane, int column) const {
    const Maximizing<Accumulator<T>> reducer;
    auto best = repeated<Accumulator<T>, N>(reducer.initial());
    for (int step = 0; step < height; ++step) {
      const std::int64_t line = plane * height + (backwards ? height - 1 - step : step);
      reducer.add(best, load_as<Accumulator<T>, N>(input, line, column), 0, column);
      output.store(best, line, column);
    }
  }
};

/// A team walks one line, a value to a member, so that a GPU reads it in whole sectors.
template <class T>
struct ScanLine {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<T> output;
  bool backwards;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t line) const {
    const int width = input.pitch;
    Sum before = Maximizing<Sum>{}.initial();
    for (int first = 0; first < width; first += Team::size) {
      const int step = lesser(first + Team::rank(), width - 1);
      const int column = backwards ? width - 1 - step : step;
      Sum best = load_as<Sum, 1>(input, line, column)[0];
      for (int reach = 1; reach < Team::size; reach *= 2) {
        best = maximum(Team::from(greater(Team::rank() - reach, 0), best), best);
      }
      best = is_nan(best) ? best : greater(before, best);  // `maximum`, with a shorter chain
      before = Team::from(Team::size - 1, best);
      if (first + Team::rank() < width) output.store(Pack<Sum, 1>{best}, line, column);
    }
  }
};

template <class T, class Device>
void scan_corners(const Device& device, CornerScan scan, const Shape<4>& shape,
                  Matrix<const T> input, T* result) {
  const Matrix<T> output{result, input.pitch};
  const int lines = checked_rows("corner_pool", shape[0] * shape[1] * shape[2], "lines");
  if (scan.vertical) {
    const auto height = static_cast<int>(shape[2]);
    for_each_run<T>(device, Rows{lines / height}, input.pitch,
                    ScanColumns<T>{input, output, height, scan.backwards});
  } else {
    for_each_row<T>(device, Rows{lines}, input.pitch, ScanLine<T>{input, output, scan.backwards});
  }
}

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

template <class T, class Device>
void corner_pool_as(const Tensor<const T, 4, Device>& map, CornerSide side,
                    const Tensor<T, 4, Device>& output) {
  Operands<Device> operands("corner_pool", map.device());
  const Matrix<const T> input = operands.read("the map is", map);
  T* const result = operands.write("the output is", output, map.shape()).data;
  if (map.size() > 0) scan_corners(map.device(), CornerScan(side), map.shape(), input, result);
}

template <class T, class Device>
void corner_pool_backward_as(const Tensor<const T, 4, Device>& map, CornerSide side,
                             const Tensor<const T, 4, Device>& gradient,
                             const Tensor<T, 4, Device>& map_gradient) {
  Operands<Device> operands("corner_pool", map.device());
  const auto values = read_gradient(operands, gradient, map.shape());
  T* const result = operands.write("the map's gradient is", map_gradient, map.shape()).data;
  if (map.size() == 0) return;
  fill_bytes(map.device(), result, 0, map.size() * sizeof(T));
  const CornerScan scan(side);
  run_each(map.device(), map.size() / map.extent(scan.vertical ? 2 : 3),
           ScanBackward<T>{scan, map.extent(2), map.extent(3), map.data(), values.data, result});
}

}  // namespace detail

/// The running maximum of `map`, `[batch, channels, height, width]`, towards one side, with each
/// cell included. A NaN carries on to that side. Does not wait.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 4, Device> corner_pool(const Tensor<U, 4, Device>& map,
                                                                    CornerSide side) {
  using T = std::remove_const_t<U>;
  static_assert(detail::require_feature_type<T>);
  Tensor<T, 4, Device> result(map.device(), map.shape());
  detail::corner_pool_as<T, Device>(map, side, result);
  return result;
}

/// Each cell's gradient goes to the earliest of its maxima in the order of the scan.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 4, Device> corner_pool_backward(
    const Tensor<U, 4, Device>& map, CornerSide side,
    const std::type_identity_t<Tensor<const U, 4, Device>>& gradient) {
  using T = std::remove_const_t<U>;
  Tensor<T, 4, Device> result(map.device(), map.shape());
  detail::corner_pool_backward_as<T, Device>(map, side, gradient, result);
  return result;
}

template <class X, class Sum>
[[nodiscard]] auto corner_pool(const Tracked<X, Sum>& map, CornerSide side) {
  return detail::derive_from(map, spvox::corner_pool(map.value(), side),
                             [input = map.value(), side](const auto& gradient) {
                               return corner_pool_backward(input, side, gradient);
                             });
}

}  // namespace spvox
