// Greedy non-maximum suppression of rotated boxes, in memory that follows their number.
//
// Boxes come best first, and are settled in *rounds* of 512. A round marks which of its boxes
// overlap, walks those bits in order, and strikes out the later boxes that its winners overlap.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "spvox/boxes/iou.hpp"
#include "spvox/ops/top_k.hpp"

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
struct Contest {
  Matrix<const float> boxes;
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

  [[nodiscard]] SPVOX_HOST_DEVICE bool beats(const Box& better, const Box& worse) const {
    return iou(better, worse, Overlap::birds_eye_view) > threshold;
  }
};

struct Round {
  static constexpr int size = 512;
  static constexpr int words = size / 32;

  /// What a round holds for one list.
  struct Notes {
    /// The later boxes that each one overlaps. The last line has the boxes that are out already.
    std::uint32_t overlaps[size + 1][words];
    int winners;
    float widest;  // the largest reach among the winners
    float xs[size];
    std::int32_t by_x[size];
  };

  Contest contest;
  Notes* notes;
  int first;
};

struct MarkOverlaps : Round {
  static constexpr int calls = (size + 1) * words;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t list = i / calls;
    const auto line = static_cast<int>(i % calls / words);
    const auto word = static_cast<int>(i % words);
    const int own = line < size ? contest.row(list, first + line) : -1;
    std::uint32_t bits = 0;
    if (line == size) {
      for (int bit = 0; bit < 32; ++bit)
        bits |= std::uint32_t{contest.row(list, first + 32 * word + bit) < 0} << bit;
    } else if (own >= 0 && contest.counts[list] < contest.most) {
      const Box box = Box::at(contest.boxes, own);
      for (int bit = greater(line + 1 - 32 * word, 0); bit < 32; ++bit) {
        const int other = contest.row(list, first + 32 * word + bit);
        if (other >= 0 && contest.beats(box, Box::at(contest.boxes, other))) bits |= 1U << bit;
      }
    }
    notes[list].overlaps[line][word] = bits;
  }
};

struct PickWinners : Round {
  SPVOX_HOST_DEVICE void operator()(std::int64_t list) const {
    const auto& overlaps = notes[list].overlaps;
    std::uint32_t out[words];
    for (int word = 0; word < words; ++word) out[word] = overlaps[size][word];
    int count = contest.counts[list];
    for (int line = 0; line < size && count < contest.most; ++line) {
      if ((out[line / 32] >> line % 32 & 1) != 0) continue;
      contest.kept[list * contest.most + count++] = contest.row(list, first + line);
      for (int word = 0; word < words; ++word) out[word] |= overlaps[line][word];
    }
    notes[list].winners = count - contest.counts[list];
    contest.counts[list] = count;
  }
};

/// Orders a round's winners by x, so that a later box meets only those near it.
struct OrderWinners : Round {
  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t list = i / size;
    const auto own = static_cast<int>(i % size);
    Notes& mine = notes[list];
    if (own >= mine.winners) return;
    const std::int32_t* winners =
        contest.kept + list * contest.most + contest.counts[list] - mine.winners;
    const auto x_of = [](const Box& box) { return box.has_area() ? box.x : INFINITY; };
    const float x = x_of(Box::at(contest.boxes, winners[own]));
    int rank = 0;
    float widest = 0;
    for (int other = 0; other < mine.winners; ++other) {
      const Box box = Box::at(contest.boxes, winners[other]);
      rank += x_of(box) < x || (x_of(box) == x && other < own);
      if (box.has_area()) widest = greater(widest, box.reach());
    }
    mine.xs[rank] = x;
    mine.by_x[rank] = winners[own];
    if (own == 0) mine.widest = widest;
  }
};

struct StrikeOutLater : Round {
  [[nodiscard]] SPVOX_HOST_DEVICE int later() const { return contest.size - first - size; }

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t list = i / later();
    const Notes& round = notes[list];
    std::int32_t& row = contest.rows[list * contest.size + first + size + i % later()];
    if (row < 0 || round.winners == 0) return;
    const Box box = Box::at(contest.boxes, row);
    const float reach = box.reach() + round.widest;
    for (int at = lower_bound(round.xs, round.winners, box.x - reach);
         row >= 0 && at < round.winners && round.xs[at] <= box.x + reach; ++at) {
      if (contest.beats(Box::at(contest.boxes, round.by_x[at]), box)) row = -1;
    }
  }
};

/// Fills `kept` and `counts`. Does not wait.
template <class Device>
void suppress_boxes(const Device& device, const Contest& contest) {
  const std::int64_t lists = contest.lists;
  const auto notes = allocate<Round::Notes>(device, lists);
  for (Round round{contest, notes.get(), 0}; round.first < contest.size;
       round.first += Round::size) {
    for_each(device, lists * MarkOverlaps::calls, MarkOverlaps{round});
    for_each(device, lists, PickWinners{round});
    if (const StrikeOutLater strike{round}; strike.later() > 0) {
      for_each(device, lists * Round::size, OrderWinners{round});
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
    detail::suppress_boxes(device, detail::Contest{values, 1, count, order.data(), threshold, most,
                                                   kept.data(), found.get()});
    return capacity ? kept : kept.slice(0, detail::fetch(device, found.get()));
  }
}

}  // namespace spvox
