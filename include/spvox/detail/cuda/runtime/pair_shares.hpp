// How the weight gradient shares its pairs out among blocks.
//
// The centre tap can have nine times the mean of pairs, and a corner almost none. So the taps'
// lists are laid end to end and cut into equal shares, and a share has a piece of each tap that it
// meets. The cuts depend only on the pairs, the filter and the GPU, so the bits are repeatable.
#pragma once

#include <cstdint>

#include "spvox/detail/kernel/rows.hpp"

namespace spvox::detail {

struct PairShares {
  /// A piece leaves its sums in memory, which fewer pairs would not pay for.
  static constexpr int least_pairs = 512;
  static constexpr int multiple = 64;  // of pairs: whole stages

  const std::int64_t* starts = nullptr;  // [taps + 1]; null for one tap that has every row
  Rows rows;
  int taps = 1;
  int most = 1;

  /// The number of shares of `tiles` blocks each that best fills whole waves of `resident` blocks.
  static int filling(std::int64_t tiles, std::int64_t resident) {
    std::int64_t room = resident;
    while (room < 4 * resident && 10 * (room / tiles * tiles) < 9 * room) room += resident;
    return static_cast<int>(greater<std::int64_t>(room / tiles, 1));
  }

  /// How many can have any pairs.
  [[nodiscard]] int count() const {
    return static_cast<int>(lesser<std::int64_t>(
        most, ceil_div<std::int64_t>(std::int64_t{taps} * rows.capacity, least_pairs)));
  }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t start(int tap) const {
    return starts ? starts[tap] : std::int64_t{tap} * rows.count();
  }

  [[nodiscard]] SPVOX_HOST_DEVICE std::int64_t size() const {
    const auto even = ceil_div<std::int64_t>(start(taps), most);
    return greater<std::int64_t>(least_pairs, round_up<std::int64_t>(even, multiple));
  }

  /// Pairs of one tap, counted within its list. No two pieces have one `share + tap`.
  struct Piece {
    int tap;
    int first;
    int end;
  };

  template <class Body>
  SPVOX_HOST_DEVICE SPVOX_INLINE void for_each_piece(int share, const Body& body) const {
    const std::int64_t first = share * size();
    const std::int64_t end = first + size();
    for (int tap = starts ? lower_bound(starts + 1, taps, first + 1) : 0;
         tap < taps && start(tap) < end; ++tap) {
      const std::int64_t from = greater(first, start(tap)) - start(tap);
      const std::int64_t to = lesser(end, start(tap + 1)) - start(tap);
      if (from < to) body(Piece{tap, static_cast<int>(from), static_cast<int>(to)});
    }
  }

  /// The first share that has a piece of `tap`, and how many have.
  struct Holders {
    int first;
    int count;
  };

  [[nodiscard]] SPVOX_HOST_DEVICE Holders holders(int tap) const {
    if (start(tap) == start(tap + 1)) return {0, 0};
    const auto first = static_cast<int>(start(tap) / size());
    return {first, static_cast<int>((start(tap + 1) - 1) / size()) - first + 1};
  }
};

}  // namespace spvox::detail
