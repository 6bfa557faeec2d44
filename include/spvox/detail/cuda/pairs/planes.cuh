// A short key for the taps that a row has, by which rows are ordered.
#pragma once

#include <algorithm>
#include <cstdint>

#include "spvox/detail/cells/window.hpp"
#include "spvox/detail/cuda/launch.cuh"

namespace spvox::detail {

/// Condenses a mask of up to 64 taps to the planes of the kernel that it touches, a plane being the
/// taps with one position on one axis. Scans are surfaces, so whole planes go missing together: the
/// 9 planes of a 3x3x3 kernel group rows better than its 27 taps do.
///
/// Where a kernel has more planes, neighbouring ones count as one. Where it has fewer that a row
/// can lack, the edges in which the outer planes of the last two axes meet break the ties.
struct Planes {
  static constexpr int limit = 9;
  static constexpr int max_taps = 64;

  int count = 0;
  std::uint64_t taps[limit] = {};  // the last counts most

  Planes() = default;

  explicit Planes(const Window& window) {
    if (window.taps() > max_taps) return;
    const std::uint64_t centre =
        window.kind == ConvKind::submanifold ? std::uint64_t{1} << window.taps() / 2 : 0;
    const auto add = [&](std::uint64_t set) {
      if (count < limit && (set & centre) == 0) taps[count++] = set;
    };
    int axes = 0;
    for (const int extent : window.kernel) axes += extent > 1;
    std::uint64_t outer[2][2] = {};  // of the last two axes that have any
    for (int axis = 0, step = window.taps(); axis < window.dimensions(); ++axis) {
      const int extent = window.kernel[axis];
      if (extent == 1) continue;
      step /= extent;
      const int parts = lesser(extent, limit / axes);
      std::uint64_t planes[limit] = {};
      for (int tap = 0; tap < window.taps(); ++tap)
        planes[tap / step % extent * parts / extent] |= std::uint64_t{1} << tap;
      for (int part = parts - 1; part >= 0; --part) add(planes[part]);
      std::swap(outer[0], outer[1]);
      outer[1][0] = planes[0];
      outer[1][1] = planes[parts - 1];
    }
    for (const int edge : {3, 0, 1, 2}) {
      if (axes > 1) add(outer[0][edge / 2] & outer[1][edge % 2]);
    }
    std::reverse(taps, taps + count);
  }

  /// Ranks in Gray-code order, where consecutive sets differ by one plane.
  template <int N>
  __device__ void rank(const std::uint64_t (&masks)[N], std::uint32_t (&ranks)[N]) const {
#pragma unroll 1
    for (int plane = 0; plane < count; ++plane) {
      SPVOX_UNROLL
      for (int i = 0; i < N; ++i) ranks[i] ^= masks[i] & taps[plane] ? (2U << plane) - 1 : 0;
    }
  }
};

}  // namespace spvox::detail
