// Sums and maxima over one row, by the team that `for_each_row` gives it.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/detail/kernel/reducers.hpp"

namespace spvox::detail {

struct Larger {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum a, Sum b) const {
    return maximum(a, b);
  }
};

/// `join` over every member's `run`, with the same value in each member.
template <class Team, class Join, class Sum, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE Sum team_total(Join join, const Pack<Sum, N>& run) {
  if constexpr (N > 1) {
    Pack<Sum, N / 2> halves;
    for (int i = 0; i < N / 2; ++i) halves[i] = join(run[i], run[N / 2 + i]);
    return team_total<Team>(join, halves);
  } else {
    Sum total = run[0];
    for (int step = 1; step < Team::size; step *= 2)
      total = join(total, Team::from(Team::rank() ^ step, total));
    return total;
  }
}

/// One row, as a team that works in runs of `N` sees it.
template <class Sum, int N, class Team>
struct TeamRow {
  std::int64_t row;
  int channels;

  template <class Join, class Reader>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum reduce(Join join, Sum initial,
                                                          const Reader& reader) const {
    auto totals = repeated<Sum, N>(initial);
    for (int channel = Team::rank() * N; channel < channels; channel += Team::size * N) {
      const auto values = load_as<Sum, N>(reader, row, channel);
      for (int i = 0; i < N; ++i) totals[i] = join(totals[i], values[i]);
    }
    return team_total<Team>(join, totals);
  }

  template <class Reader>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum mean(const Reader& reader) const {
    return reduce(Plus{}, 0, reader) / static_cast<Sum>(channels);
  }

  template <class Reader, class Writer>
  SPVOX_HOST_DEVICE SPVOX_INLINE void copy(const Reader& reader, const Writer& writer) const {
    for (int channel = Team::rank() * N; channel < channels; channel += Team::size * N) {
      writer.store(reader.template load<N>(row, channel), row, channel);
    }
  }
};

}  // namespace spvox::detail
