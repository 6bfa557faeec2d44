// Greedy non-maximum suppression of rotated boxes, in memory that follows their number.
//
// Boxes come best first, and are settled in *rounds* of 512. A round marks which of its boxes
// overlap, walks those bits in order, and strikes out the later boxes that its winners overlap.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/ops/boxes/iou.hpp"
#include "spvox/ops/samples/top_k.hpp"

namespace spvox {
namespace detail {

inline constexpr int max_nms_boxes = 1 << 19;

inline void check_nms(std::string_view operation, std::int64_t boxes, float threshold) {
  if (!is_finite(threshold) || threshold < 0 || threshold > 1)
    fail(operation, "the IoU threshold must be 0 to 1, got ", threshold);
  if (boxes <= max_nms_boxes) return;
  fail(operation, boxes, " boxes are over the limit of ", max_nms_boxes, "; keep the best ones");
}

/// Lists of boxes that do not bear on each other.
template <class Real>
struct Contest {
  Matrix<const Real> boxes;
  int lists;
  int size;
  std::int32_t* rows;  // [lists, size]: of `boxes`, best first; -1 once a box is out
  float threshold;
  int most;
  std::int32_t* kept;    // [lists, most]
  std::int32_t* counts;  // [lists], zero at first

  [[nodiscard]] SPVOX_HOST_DEVICE int row(std::int64_t list, int place) const {
    return place < size ? rows[list * size + place] : -1;
  }

  [[nodiscard]] SPVOX_HOST_DEVICE Box<Real> box(int row) const { return Box<Real>::at(boxes, row); }

  [[nodiscard]] SPVOX_HOST_DEVICE bool beats(const Box<Real>& better,
                                             const Box<Real>& worse) const {
    return iou(better, worse, Overlap::birds_eye_view) > threshold;
  }
};

inline constexpr int round_size = 512;
inline constexpr int round_words = round_size / 32;

/// What a round holds for one list.
template <class Real>
struct RoundNotes {
  /// The later boxes that each one overlaps. The last line has the boxes that are out already.
  std::uint32_t overlaps[round_size + 1][round_words];
  int winners;
  /// The winners in order of x, and of y. Those from `usual` on are far larger than the rest, and
  /// would widen every search; all later boxes meet them.
  std::int32_t ordered[2][round_size];
  Real positions[2][round_size];
  int usual;
  float reach;  // the largest among the usual ones
};

template <class Real>
struct Round {
  Contest<Real> contest;
  RoundNotes<Real>* notes;
  int first;
};

template <class Real>
struct MarkOverlaps {
  static constexpr int calls = (round_size + 1) * round_words;

  Round<Real> round;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto& [contest, notes, first] = round;
    const std::int64_t list = i / calls;
    const auto line = static_cast<int>(i % calls / round_words);
    const auto word = static_cast<int>(i % round_words);
    const int own = line < round_size ? contest.row(list, first + line) : -1;
    std::uint32_t bits = 0;
    if (line == round_size) {
      for (int bit = 0; bit < 32; ++bit)
        bits |= std::uint32_t{contest.row(list, first + 32 * word + bit) < 0} << bit;
    } else if (own >= 0 && contest.counts[list] < contest.most) {
      const Box<Real> box = contest.box(own);
      for (int bit = greater(line + 1 - 32 * word, 0); bit < 32; ++bit) {
        const int other = contest.row(list, first + 32 * word + bit);
        if (other >= 0 && contest.beats(box, contest.box(other))) bits |= 1U << bit;
      }
    }
    notes[list].overlaps[line][word] = bits;
  }
};

template <class Real>
struct PickWinners {
  Round<Real> round;

  SPVOX_HOST_DEVICE void operator()(std::int64_t list) const {
    const auto& [contest, notes, first] = round;
    const auto& overlaps = notes[list].overlaps;
    std::uint32_t out[round_words];
    for (int word = 0; word < round_words; ++word) out[word] = overlaps[round_size][word];
    int count = contest.counts[list];
    for (int line = 0; line < round_size && count < contest.most; ++line) {
      if ((out[line / 32] >> line % 32 & 1) != 0) continue;
      contest.kept[list * contest.most + count++] = contest.row(list, first + line);
      for (int word = 0; word < round_words; ++word) out[word] |= overlaps[line][word];
    }
    notes[list].winners = count - contest.counts[list];
    contest.counts[list] = count;
  }
};

/// Orders a round's winners on each axis, so that a later box meets only those near it.
template <class Real>
struct OrderWinners {
  Round<Real> round;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const Contest<Real>& contest = round.contest;
    const std::int64_t list = i / round_size;
    const auto own = static_cast<int>(i % round_size);
    RoundNotes<Real>& notes = round.notes[list];
    const int count = notes.winners;
    if (own >= count) return;
    const std::int32_t* winners = contest.kept + list * contest.most + contest.counts[list] - count;
    const auto reach_of = [&](int winner) {
      const Box<Real> box = contest.box(winners[winner]);
      return box.has_area() ? box.reach() : INFINITY;
    };
    // The median of three is enough to tell a giant from the rest.
    const float a = reach_of(0);
    const float b = reach_of(count / 2);
    const float limit =
        lesser(16 * greater(lesser(a, b), lesser(greater(a, b), reach_of(count - 1))), FLT_MAX);
    const auto place = [&](int winner) {
      const Box<Real> box = contest.box(winners[winner]);
      return reach_of(winner) <= limit ? Pack<Real, 2>{box.x, box.y} : repeated<Real, 2>(INFINITY);
    };
    const Pack<Real, 2> mine = place(own);
    int ranks[2]{};
    for (int other = 0; other < count; ++other) {
      const Pack<Real, 2> theirs = place(other);
      for (int axis = 0; axis < 2; ++axis)
        ranks[axis] += theirs[axis] < mine[axis] || (theirs[axis] == mine[axis] && other < own);
    }
    for (int axis = 0; axis < 2; ++axis) {
      notes.positions[axis][ranks[axis]] = mine[axis];
      notes.ordered[axis][ranks[axis]] = winners[own];
    }
    if (own != 0) return;
    notes.usual = 0;
    notes.reach = 0;
    for (int other = 0; other < count; ++other) {
      if (reach_of(other) > limit) continue;
      ++notes.usual;
      notes.reach = greater(notes.reach, reach_of(other));
    }
  }
};

template <class Real>
struct StrikeOutLater {
  Round<Real> round;

  [[nodiscard]] SPVOX_HOST_DEVICE int later() const {
    return round.contest.size - round.first - round_size;
  }

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const Contest<Real>& contest = round.contest;
    const std::int64_t list = i / later();
    const RoundNotes<Real>& notes = round.notes[list];
    std::int32_t& row = contest.rows[list * contest.size + round.first + round_size + i % later()];
    if (row < 0 || notes.winners == 0) return;
    const Box<Real> box = contest.box(row);
    const auto meet = [&](const Near& winners) {
      for (int at = winners.begin; row >= 0 && at < winners.end; ++at) {
        if (contest.beats(contest.box(notes.ordered[winners.axis][at]), box)) row = -1;
      }
    };
    const Near on_x = near_on(0, notes, box.x, box.reach());
    const Near on_y = near_on(1, notes, box.y, box.reach());
    meet(on_x.end - on_x.begin <= on_y.end - on_y.begin ? on_x : on_y);
    meet({0, notes.usual, notes.winners});
  }

 private:
  struct Near {
    int axis;
    int begin;
    int end;
  };

  SPVOX_HOST_DEVICE static Near near_on(int axis, const RoundNotes<Real>& notes, Real position,
                                        float own_reach) {
    const Real* positions = notes.positions[axis];
    const float reach = own_reach + notes.reach;
    int end = lower_bound(positions, notes.usual, position + reach);
    while (end < notes.usual && positions[end] == position + reach) ++end;
    return {axis, lower_bound(positions, notes.usual, position - reach), end};
  }
};

/// Fills `kept` and `counts`. Does not wait.
template <class Real, class Device>
void suppress_boxes(const Device& device, const Contest<Real>& contest) {
  const std::int64_t lists = contest.lists;
  const auto notes = allocate<RoundNotes<Real>>(device, lists);
  for (Round<Real> round{contest, notes.get(), 0}; round.first < contest.size;
       round.first += round_size) {
    for_each(device, lists * MarkOverlaps<Real>::calls, MarkOverlaps<Real>{round});
    for_each(device, lists, PickWinners<Real>{round});
    if (const StrikeOutLater<Real> strike{round}; strike.later() > 0) {
      for_each(device, lists * round_size, OrderWinners<Real>{round});
      for_each(device, lists * strike.later(), strike);
    }
  }
}

}  // namespace detail

/// The rows of the boxes that no kept box with a higher score overlaps by more than `threshold`,
/// seen from above, best first. Of equal scores the earlier row is the better. A box whose score is
/// NaN takes no part, and an empty box is kept.
///
/// Waits once. With a `capacity` it does not: the result has that many rows, the best, and then -1.
template <class U, class Device, class V, class Other>
[[nodiscard]] Tensor<std::int32_t, 1, Device> nms(const Tensor<U, 2, Device>& boxes,
                                                  const Tensor<V, 1, Other>& scores,
                                                  float threshold,
                                                  std::optional<int> capacity = {}) {
  if constexpr (detail::require_same_device<Device, Other>) {
    using Score = std::remove_const_t<V>;
    const Device& device = boxes.device();
    detail::check_nms("nms", boxes.extent(0), threshold);
    detail::check_capacity_option("nms", capacity);
    if (!capacity) detail::require_no_capture("nms", device, "state its capacity");
    const auto count = static_cast<int>(boxes.extent(0));
    detail::Operands<Device> operands("nms", device);
    const auto values = detail::read_boxes(operands, boxes);
    operands.add("the scores are", scores.device());
    if (scores.size() != count)
      detail::fail("nms", "each of the ", count, " boxes needs one score, got ", scores.size());

    const detail::ScoreTable<Score> table[] = {{{scores.data(), 1}, {count}}};
    const auto order = detail::rank_scores<Score>("nms", device, table, 1, count).places;
    const int most = capacity.value_or(count);
    Tensor<std::int32_t, 1, Device> kept(device, {most});
    if (most == 0) return kept;
    fill_bytes(device, kept.data(), 0xff, most * sizeof(std::int32_t));
    const auto found = detail::allocate_zeros<std::int32_t>(device, 1);
    detail::suppress_boxes(
        device, detail::Contest<std::remove_const_t<U>>{values, 1, count, order.data(), threshold,
                                                        most, kept.data(), found.get()});
    return capacity ? kept : kept.slice(0, detail::fetch(device, found.get()));
  }
}

}  // namespace spvox
