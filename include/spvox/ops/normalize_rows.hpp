// The kernel of a layer norm.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/core/sources.hpp"

namespace spvox::detail {

/// The sum of every member's `run`, with the same bits in each member.
template <class Team, class Sum, int N>
SPVOX_HOST_DEVICE SPVOX_INLINE Sum team_sum(const Pack<Sum, N>& run) {
  if constexpr (N > 1) {
    Pack<Sum, N / 2> halves;
    for (int i = 0; i < N / 2; ++i) halves[i] = run[i] + run[N / 2 + i];
    return team_sum<Team>(halves);
  } else {
    Sum total = run[0];
    for (int step = 1; step < Team::size; step *= 2)
      total += Team::from(Team::rank() ^ step, total);
    return total;
  }
}

/// One row, as a team that works in runs of `N` sees it.
template <class Sum, int N, class Team>
struct TeamRow {
  std::int64_t row;
  int channels;

  template <class Source>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Sum mean(const Source& source) const {
    Pack<Sum, N> sums{};
    for (int channel = Team::rank() * N; channel < channels; channel += Team::size * N) {
      const auto values = load_as<Sum, N>(source, row, channel);
      for (int i = 0; i < N; ++i) sums[i] += values[i];
    }
    return team_sum<Team>(sums) / static_cast<Sum>(channels);
  }

  template <class Source, class Sink>
  SPVOX_HOST_DEVICE SPVOX_INLINE void copy(const Source& source, const Sink& sink) const {
    for (int channel = Team::rank() * N; channel < channels; channel += Team::size * N) {
      sink.store(source.template load<N>(row, channel), row, channel);
    }
  }
};

/// Takes a row's values to mean 0 and variance 1.
template <class Sum>
struct Standardize {
  Sum mean;
  Sum scale;

  /// A variance taken around the mean keeps its precision where the mean is large.
  template <class Row, class Source>
  SPVOX_HOST_DEVICE static SPVOX_INLINE Standardize of(const Row& row, const Source& input,
                                                       Sum eps) {
    const Sum centre = row.mean(input);
    const Sum variance = row.mean(zip<Sum>(SquaredDistance{}, input, Constant<Sum>{centre}));
    return {centre, 1 / std::sqrt(variance + eps)};
  }

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum x) const { return (x - mean) * scale; }
};

/// Reads a row three times, the last two from cache.
template <class T>
struct NormalizeRow {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<T> output;
  const Sum* weight;  // [channels]
  const Sum* bias;    // [channels]
  Sum eps;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    const auto standard = zip<Sum>(Standardize<Sum>::of(row, input, eps), input);
    row.copy(zip<Sum>(Plus{}, zip<Sum>(Times{}, standard, per_channel(weight)), per_channel(bias)),
             output);
  }
};

}  // namespace spvox::detail
