// Corner pooling, for keypoint heads on a dense map.
#pragma once

#include <cstdint>
#include <type_traits>

#include "spvox/core/operands.hpp"
#include "spvox/core/reducers.hpp"
#include "spvox/core/rows.hpp"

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

}  // namespace detail

/// The running maximum of `map`, `[batch, channels, height, width]`, towards one side, with each
/// cell included. A NaN carries on to that side. Does not wait.
template <class U, class Device>
[[nodiscard]] Tensor<std::remove_const_t<U>, 4, Device> corner_pool(const Tensor<U, 4, Device>& map,
                                                                    CornerSide side) {
  using T = std::remove_const_t<U>;
  static_assert(detail::require_feature_type<T>);
  const Device& device = map.device();
  detail::Operands<Device> operands("corner_pool", device);
  const detail::Matrix<const T> input = operands.read("the map is", map);
  Tensor<T, 4, Device> result(device, map.shape());
  if (result.size() == 0) return result;

  const detail::Matrix<T> output{result.data(), input.pitch};
  const int lines = detail::checked_rows("corner_pool", map.size() / input.pitch, "lines");
  const auto [vertical, backwards] = detail::CornerScan(side);
  if (vertical) {
    const auto height = static_cast<int>(map.extent(2));
    for_each_run<T>(device, detail::Rows{lines / height}, input.pitch,
                    detail::ScanColumns<T>{input, output, height, backwards});
  } else {
    for_each_row<T>(device, detail::Rows{lines}, input.pitch,
                    detail::ScanLine<T>{input, output, backwards});
  }
  return result;
}

}  // namespace spvox
