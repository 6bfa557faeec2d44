// The kernel of a layer norm.
#pragma once

#include <cmath>
#include <cstdint>

#include "spvox/core/matrix.hpp"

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

/// Reads a row three times, the last two from cache. A variance taken around the mean keeps its
/// precision where the mean is large.
template <class T>
struct NormalizeRow {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<T> output;
  const Sum* weight;  // [channels]
  const Sum* bias;    // [channels]
  Sum eps;

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t row) const {
    constexpr int step = Team::size * N;
    const int first = Team::rank() * N;
    const int channels = input.pitch;

    Pack<Sum, N> sums{};
    for (int channel = first; channel < channels; channel += step) {
      const auto values = load_as<Sum, N>(input, row, channel);
      for (int i = 0; i < N; ++i) sums[i] += values[i];
    }
    const Sum mean = team_sum<Team>(sums) / static_cast<Sum>(channels);

    Pack<Sum, N> squares{};
    for (int channel = first; channel < channels; channel += step) {
      const auto values = load_as<Sum, N>(input, row, channel);
      for (int i = 0; i < N; ++i) squares[i] += (values[i] - mean) * (values[i] - mean);
    }
    const Sum scale = 1 / std::sqrt(team_sum<Team>(squares) / static_cast<Sum>(channels) + eps);

    for (int channel = first; channel < channels; channel += step) {
      auto values = load_as<Sum, N>(input, row, channel);
      const auto factors = Pack<Sum, N>::load(weight + channel);
      const auto terms = Pack<Sum, N>::load(bias + channel);
      for (int i = 0; i < N; ++i) values[i] = (values[i] - mean) * scale * factors[i] + terms[i];
      output.store(values, row, channel);
    }
  }
};

}  // namespace spvox::detail
