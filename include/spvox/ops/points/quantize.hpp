// From points to signed cells, and the labels of those cells.
//
// Here *positions* are `[points, 1 + Dim]` of float: the batch index, and then the axes.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "spvox/detail/ops/stray_value.hpp"
#include "spvox/ops/cells/find_rows.hpp"

namespace spvox {

enum class LabelRule : std::uint8_t {
  /// The commonest label but the ignored one, and of equals the lowest.
  vote,
  /// The label that all points share, or else the ignored one.
  agreement,
};

struct LabelOptions {
  LabelRule rule = LabelRule::vote;
  /// Also that of a cell with no point.
  std::int32_t ignore_label = -100;
};

namespace detail {

/// Whether a cell of that size and its neighbours fit an `int`.
SPVOX_HOST_DEVICE inline bool is_cell(double position) {
  return is_finite(position) && position > -0x1p31 + 1 && position < 0x1p31 - 1;
}

template <class U, class Device>
Matrix<const float> read_positions(Operands<Device>& operands,
                                   const Tensor<U, 2, Device>& positions, int dim) {
  static_assert(std::is_same_v<const U, const float>,
                "spvox: positions are float; convert them with .cast<float>()");
  if (positions.extent(1) != 1 + dim) {
    fail(operands.operation(), "positions must have ", 1 + dim, " columns (the batch index and ",
         dim, " axes), got the shape ", positions.shape());
  }
  checked_rows(operands.operation(), positions.extent(0) << dim, "corners of points");
  return operands.read("the positions are", positions);
}

struct FloorPositions {
  Matrix<const float> positions;
  double size;
  std::int32_t* cells;
  FirstFault::View faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    // Rounding the quotient of doubles gives that of floats, whatever fast-math does to those.
    const double divisor = i % positions.pitch == 0 ? 1 : size;
    const double quotient = static_cast<float>(positions.data[i] / divisor);
    cells[i] = is_cell(quotient) ? static_cast<std::int32_t>(::floor(quotient)) : 0;
    if (!is_cell(quotient)) faults.note(i);
  }
};

template <class Device>
Tensor<std::int32_t, 2, Device> floor_positions(std::string_view operation, const Device& device,
                                                Matrix<const float> positions, std::int64_t count,
                                                float size) {
  if (!is_finite(size) || size <= 0) fail(operation, "voxel_size must be positive, got ", size);
  Tensor<std::int32_t, 2, Device> cells(device, {count, positions.pitch});
  const FirstFault faults(device);
  for_each(device, checked_rows(operation, cells.size(), "values"),
           FloorPositions{positions, size, cells.data(), faults.view()});
  check_stray_value(operation, device, faults, cells.data(), {positions.pitch},
                    [operation](const StrayValue& stray) {
                      fail(operation, "point ", stray.position / stray.limit,
                           " is not finite, or lies 2^31 cells or more away; drop it");
                    });
  return cells;
}

struct KeyLabels {
  const std::int32_t* rows;
  const std::int32_t* labels;
  int no_row;
  std::uint64_t* keys;

  static constexpr std::uint32_t sign = 1U << 31;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto row = static_cast<std::uint64_t>(rows[i] < 0 ? no_row : lesser(rows[i], no_row));
    keys[i] = row << 32 | (static_cast<std::uint32_t>(labels[i]) ^ sign);
  }
};

/// Hops from label to label among the sorted keys of one row.
struct ChooseLabels {
  const std::uint64_t* keys;
  int points;
  LabelOptions options;
  std::int32_t* chosen;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    const auto own = static_cast<std::uint64_t>(row);
    int best = options.ignore_label;
    int most = 0;
    int kinds = 0;
    for (int at = lower_bound(keys, points, own << 32); at < points && keys[at] >> 32 == own;
         ++kinds) {
      const int count = lower_bound(keys + at, points - at, keys[at] + 1);
      const auto label =
          bit_cast<std::int32_t>(static_cast<std::uint32_t>(keys[at]) ^ KeyLabels::sign);
      if (label != options.ignore_label && count > most) {
        best = label;
        most = count;
      }
      at += count;
    }
    chosen[row] = options.rule == LabelRule::agreement && kinds > 1 ? options.ignore_label : best;
  }
};

template <class Device>
Tensor<std::int32_t, 1, Device> label_rows(const Device& device, const std::int32_t* rows,
                                           const std::int32_t* labels, int points, int count,
                                           const LabelOptions& options) {
  auto keys = allocate<std::uint64_t>(device, points);
  auto unused = allocate_zeros<std::int32_t>(device, points);
  for_each(device, points, KeyLabels{rows, labels, count, keys.get()});
  sort_by_key(device, keys, unused, points,
              32 + static_cast<int>(std::bit_width(static_cast<unsigned>(count))));
  Tensor<std::int32_t, 1, Device> chosen(device, {count});
  for_each(device, count, ChooseLabels{keys.get(), points, options, chosen.data()});
  return chosen;
}

}  // namespace detail

/// The cell of each point, `floor(position / voxel_size)`, for `merge_duplicates` with `NoGrid`.
/// Waits once, and throws `InvalidArgument` for a point that is not finite or beyond `int`.
template <class U, class Device>
[[nodiscard]] Tensor<std::int32_t, 2, Device> quantize(const Tensor<U, 2, Device>& positions,
                                                       float voxel_size = 1) {
  detail::Operands<Device> operands("quantize", positions.device());
  const auto dim = static_cast<int>(
      std::clamp<std::int64_t>(positions.extent(1) - 1, 1, detail::max_dimensions));
  return detail::floor_positions("quantize", positions.device(),
                                 detail::read_positions(operands, positions, dim),
                                 positions.extent(0), voxel_size);
}

/// `[coordinates.capacity()]`: a label for each row, from those of the points that `point_rows`
/// puts there. That is the `point_to_voxel` of `voxelize`, or `find_rows` of their cells. Does not
/// wait.
template <int Dim, class Device>
[[nodiscard]] Tensor<std::int32_t, 1, Device> voxel_labels(
    const Coordinates<Dim, Device>& coordinates,
    const std::type_identity_t<Tensor<const std::int32_t, 1, Device>>& point_rows,
    const std::type_identity_t<Tensor<const std::int32_t, 1, Device>>& labels,
    const LabelOptions& options = {}) {
  detail::Operands<Device> operands("voxel_labels", coordinates.device());
  operands.add("the rows are", point_rows.device());
  operands.add("the labels are", labels.device());
  if (labels.size() != point_rows.size()) {
    detail::fail("voxel_labels", "each of the ", point_rows.size(), " points needs one label, got ",
                 labels.size());
  }
  return detail::label_rows(coordinates.device(), point_rows.data(), labels.data(),
                            detail::checked_rows("voxel_labels", labels.size(), "points"),
                            detail::untyped(coordinates).rows().capacity, options);
}

}  // namespace spvox
