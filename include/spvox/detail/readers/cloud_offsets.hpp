// Finds the channels that lie so far from 0 that floats would lose their detail.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <vector>

#include "spvox/detail/readers/cloud_channels.hpp"

namespace spvox::detail {

/// The middle nine tenths of a channel's values, so that stray points lie outside. Zeros are left
/// out however many there are, since scanners mark a missing return so.
struct Bulk {
  double middle = 0;
  double spread = 0;
  double error = 0;     // the most that rounding to a float changes
  bool merges = false;  // whether it makes many distinct values equal

  explicit Bulk(std::vector<double> values) {
    std::erase_if(values,
                  [](double value) { return value == 0 || !is_finite(static_cast<float>(value)); });
    if (values.empty()) return;
    std::ranges::sort(values);
    const std::size_t stray = values.size() / 20;
    middle = values[values.size() / 2];
    spread = values[values.size() - 1 - stray] - values[stray];
    int steps = 0;
    int lost = 0;
    for (std::size_t i = stray; i < values.size() - stray; ++i) {
      const auto rounded = static_cast<float>(values[i]);
      error = greater(error, std::abs(values[i] - rounded));
      if (i == stray || values[i] == values[i - 1]) continue;
      ++steps;
      lost += rounded == static_cast<float>(values[i - 1]) ? 1 : 0;
    }
    merges = lost > steps / 2;
  }

  /// A thousandth of a unit is a millimetre in most maps. In degrees it is not, so there the error
  /// is held against the `extent` of the cloud.
  [[nodiscard]] bool loses_position(double extent) const {
    return std::abs(middle) > 8 * spread && (error > 1e-3 || (extent > 0 && error > 1e-4 * extent));
  }

  [[nodiscard]] bool loses_value() const {
    return std::abs(middle) > greater(1e3, 8 * spread) && spread > 0 &&
           (merges || error > 1e-3 * spread);
  }

  /// A short number near the middle: a whole one, if that is near enough.
  [[nodiscard]] double round_middle(double extent) const {
    const double scale =
        extent > 0 && extent < 0.01 ? std::pow(10, -std::floor(std::log10(extent))) : 1;
    return is_finite(middle * scale) ? std::round(middle * scale) / scale : middle;
  }
};

/// What to subtract from each channel, given some of its values; 0 where a float holds them. If one
/// of x, y and z needs it, all three move.
inline std::vector<double> needed_shifts(const std::vector<CloudChannel>& channels,
                                         const std::vector<std::vector<double>>& samples) {
  const std::vector<Bulk> bulks(samples.begin(), samples.end());
  // z may be in other units, and neither it nor one of x and y need vary.
  std::array<double, 3> extents{};
  for (std::size_t i = 0; i < channels.size(); ++i) {
    const auto own = channels[i].axis;
    for (int axis = 0; axis < 3; ++axis) {
      if (own && (*own < 2 || axis == 2)) extents[axis] = greater(extents[axis], bulks[i].spread);
    }
  }
  bool moves = false;
  for (std::size_t i = 0; i < channels.size(); ++i) {
    if (const auto axis = channels[i].axis) moves |= bulks[i].loses_position(extents[*axis]);
  }
  std::vector<double> shifts(channels.size());
  for (std::size_t i = 0; i < channels.size(); ++i) {
    if (const auto axis = channels[i].axis; axis ? moves : bulks[i].loses_value())
      shifts[i] = bulks[i].round_middle(axis ? extents[*axis] : bulks[i].spread);
  }
  return shifts;
}

[[noreturn]] inline void reject_loss(const InputFile& file, const CloudElement& points,
                                     const CloudChannel& channel, double shift,
                                     const std::array<double, 3>& origin) {
  const auto digits = std::setprecision(15);
  if (channel.axis) {
    file.reject(
        "has positions so far from the origin that floats would lose their detail; give it ",
        "the origin ", digits, origin[0], ",", origin[1], ",", origin[2],
        " (--origin), or let io::read_cloud choose one");
  }
  file.reject("has values of ", excerpt(points.fields[channel.field].name), " near ", digits, shift,
              ", whose detail floats would lose; leave it out of the fields, or let ",
              "io::read_cloud subtract that");
}

}  // namespace spvox::detail
