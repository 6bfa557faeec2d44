// From the heads of a sparse detector to its boxes.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/detail/kernel/smooth_functions.hpp"
#include "spvox/ops/boxes/nms.hpp"

namespace spvox {

/// What one head says of each cell. All are on the same coordinates, with indices batch, y, x.
template <class Sparse>
struct BoxHead {
  /// A logit for each of the head's classes.
  Sparse heatmap;
  /// x and y from the cell's index to the box's middle, in cells.
  Sparse center;
  Sparse center_z;
  /// The logarithms of the three sides.
  Sparse dim;
  /// The cosine and the sine of the yaw, at any scale.
  Sparse rot;
  std::optional<Sparse> vel{};
};

/// Arrays are in x, y, z order. The defaults are those of VoxelNeXt on nuScenes.
struct DecodeOptions {
  /// Of the heads' grid: the voxel size times the stride.
  std::array<float, 2> cell_size{0.6F, 0.6F};
  /// The voxelizer's `range_min`.
  std::array<float, 2> origin{-54, -54};
  /// The best this many cells and classes of each head and sample become boxes.
  int candidates = 500;
  /// A box needs a score above this, and its middle within these bounds.
  float min_score = 0.1F;
  std::array<float, 3> center_min{-61.2F, -61.2F, -10};
  std::array<float, 3> center_max{61.2F, 61.2F, 10};
  /// Suppression runs within each head, across its classes, and keeps up to `max_boxes` there.
  float nms_threshold = 0.2F;
  int max_boxes = 83;
};

/// A sample has room for `max_boxes` of each head. Its first `counts(sample)` are in use, head by
/// head and best first, and the rest are zeros.
template <DevicePolicy Device>
class Detections {
 public:
  /// `[batch, room, 9]`: the seven values that `box_iou` takes, and the velocity on x and y.
  Tensor<float, 3, Device> boxes;
  /// `[batch, room]`.
  Tensor<float, 2, Device> scores;
  /// `[batch, room]`. They count from 1 through the classes of all heads.
  Tensor<std::int32_t, 2, Device> labels;
  /// `[batch]`.
  Tensor<std::int32_t, 1, Device> counts;

  /// As `Coordinates::check`, for the heads.
  void check() const { checks_.raise_first(boxes.device()); }

 private:
  friend detail::Access;

  Detections(const Device& device, int batch_size, int room, int width,
             detail::PendingChecks checks)
      : boxes(decltype(boxes)::zeros(device, {batch_size, room, width})),
        scores(decltype(scores)::zeros(device, {batch_size, room})),
        labels(decltype(labels)::zeros(device, {batch_size, room})),
        counts(device, {batch_size}),
        checks_(std::move(checks)) {}

  detail::PendingChecks checks_;
};

namespace detail {

/// `[lists, size]` of each, where a list is one head of one sample.
struct Candidates {
  static constexpr int width = box_values + 2;

  int heads;
  int size;
  std::int32_t* rows;  // places in the heatmap, which become those of a `Contest`
  float* scores;       // logits, which become scores
  std::int32_t* labels;
  float* boxes;
};

struct BoxBounds {
  float cell_size[2];
  float origin[2];
  float min_score;
  float low[3];
  float high[3];
};

template <class T>
struct DecodeHead {
  Candidates candidates;
  BoxBounds bounds;
  int head = 0;
  int first_label = 1;
  int classes = 0;
  const std::int32_t* indices = nullptr;
  const T* center = nullptr;
  const T* center_z = nullptr;
  const T* dim = nullptr;
  const T* rot = nullptr;
  const T* vel = nullptr;

  SPVOX_HOST_DEVICE void operator()(std::int64_t call) const {
    const std::int64_t list = call / candidates.size * candidates.heads + head;
    const std::int64_t i = list * candidates.size + call % candidates.size;
    const int place = candidates.rows[i];
    if (place < 0) return;
    const std::int64_t row = place / classes;
    const auto value = [row](const T* rows, int width, int channel) {
      return convert<float>(rows[row * width + channel]);
    };
    float* box = candidates.boxes + i * Candidates::width;
    for (int axis = 0; axis < 2; ++axis) {
      const float cell = static_cast<float>(indices[row * 3 + 2 - axis]) + value(center, 2, axis);
      box[axis] = cell * bounds.cell_size[axis] + bounds.origin[axis];
      box[box_values + axis] = vel ? value(vel, 2, axis) : 0;
    }
    box[2] = value(center_z, 1, 0);
    box[6] = ::atan2f(value(rot, 2, 1), value(rot, 2, 0));
    candidates.scores[i] = logistic(candidates.scores[i]);
    candidates.labels[i] = first_label + place % classes;
    bool wanted = candidates.scores[i] > bounds.min_score;
    for (int axis = 0; axis < 3; ++axis) {
      box[3 + axis] = ::expf(value(dim, 3, axis));
      wanted &= box[axis] >= bounds.low[axis] && box[axis] <= bounds.high[axis];
    }
    candidates.rows[i] = wanted ? static_cast<std::int32_t>(i) : -1;
  }
};

/// Closes the gaps between the heads of a sample.
struct CollectBoxes {
  Candidates candidates;
  Contest<float> contest;
  float* boxes;
  float* scores;
  std::int32_t* labels;
  std::int32_t* counts;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t list = i / contest.most;
    const std::int64_t sample = list / candidates.heads;
    const auto rank = static_cast<int>(i % contest.most);
    int before = 0;
    for (std::int64_t earlier = sample * candidates.heads; earlier < list; ++earlier)
      before += contest.counts[earlier];
    if (rank == 0 && (list + 1) % candidates.heads == 0)
      counts[sample] = before + contest.counts[list];
    if (rank >= contest.counts[list]) return;
    const std::int64_t from = contest.kept[i];
    const std::int64_t to = sample * candidates.heads * contest.most + before + rank;
    for (int v = 0; v < Candidates::width; ++v)
      boxes[to * Candidates::width + v] = candidates.boxes[from * Candidates::width + v];
    scores[to] = candidates.scores[from];
    labels[to] = candidates.labels[from];
  }
};

inline BoxBounds checked_bounds(std::string_view operation, const DecodeOptions& options) {
  require_at_least(operation, "candidates", options.candidates, 1);
  require_at_least(operation, "max_boxes", options.max_boxes, 1);
  check_nms(operation, options.candidates, options.nms_threshold);
  const auto& [size, origin] = std::tie(options.cell_size, options.origin);
  if (!(size[0] > 0) || !(size[1] > 0)) fail(operation, "cell_size must be positive, got ", size);
  const auto& [low, high] = std::tie(options.center_min, options.center_max);
  return {{size[0], size[1]},
          {origin[0], origin[1]},
          options.min_score,
          {low[0], low[1], low[2]},
          {high[0], high[1], high[2]}};
}

/// Checks `head`, and moves `decode` on to it.
template <class T, class Device>
void read_head(Operands<Device>& operands, const BoxHead<SparseTensor<T, 2, Device>>& head,
               DecodeHead<T>& decode) {
  const auto read = [&](std::string_view name, const auto& branch, int channels) {
    if (branch.channels() != channels) {
      fail(operands.operation(), name, " of head ", decode.head, " must have ", channels,
           " channels, got ", branch.channels());
    }
    if (!branch.coordinates().same_as(head.heatmap.coordinates())) {
      fail(operands.operation(), name, " of head ", decode.head,
           " is not on its heatmap's coordinates; derive both from one tensor");
    }
    return operands.read("a branch is", branch.features()).data;
  };
  decode.first_label += std::exchange(decode.classes, head.heatmap.channels());
  decode.indices = head.heatmap.indices().data();
  decode.center = read("center", head.center, 2);
  decode.center_z = read("center_z", head.center_z, 1);
  decode.dim = read("dim", head.dim, 3);
  decode.rot = read("rot", head.rot, 2);
  decode.vel = head.vel ? read("vel", *head.vel, 2) : nullptr;
}

}  // namespace detail

/// Takes the best candidates of each head, turns them into boxes and suppresses those that overlap.
/// Runs on the device of the first head, and never waits.
template <class T, class Device>
[[nodiscard]] Detections<Device> decode_boxes(
    const std::vector<BoxHead<SparseTensor<T, 2, Device>>>& heads,
    const DecodeOptions& options = {}) {
  constexpr std::string_view name = "decode_boxes";
  constexpr int width = detail::Candidates::width;
  detail::require_at_least(name, "the number of heads", std::ssize(heads), 1);
  const Device& device = heads[0].heatmap.device();
  const int batch_size = heads[0].heatmap.batch_size();
  detail::Operands<Device> operands(name, device);
  detail::DecodeHead<T> next{{}, detail::checked_bounds(name, options)};
  std::vector<detail::DecodeHead<T>> decoders;
  std::vector<detail::ScoreTable<T>> heatmaps;
  detail::PendingChecks checks;
  for (const auto& head : heads) {
    if (head.heatmap.batch_size() != batch_size) {
      detail::fail(name, "head ", next.head, " has a batch of ", head.heatmap.batch_size(),
                   " but the first of ", batch_size, "; decode them apart");
    }
    operands.add("a head is", head.heatmap.device());
    heatmaps.push_back(detail::score_table(operands, head.heatmap));
    checks = detail::untyped(head.heatmap.coordinates()).checks.after(checks);
    detail::read_head(operands, head, next);
    decoders.push_back(next);
    ++next.head;
  }

  const auto best = detail::rank_scores<T>(name, device, heatmaps, batch_size, options.candidates);
  const auto lists = static_cast<int>(best.places.extent(0));
  const int slots = detail::checked_rows(name, std::int64_t{lists} * options.max_boxes, "boxes");
  const auto labels = detail::allocate<std::int32_t>(device, best.places.size());
  const auto boxes = detail::allocate<float>(device, best.places.size() * width);
  const detail::Candidates candidates{next.head,          options.candidates, best.places.data(),
                                      best.scores.data(), labels.get(),       boxes.get()};
  for (auto& decoder : decoders) {
    decoder.candidates = candidates;
    detail::run_each(device, std::int64_t{batch_size} * options.candidates, decoder);
  }

  const auto kept = detail::allocate<std::int32_t>(device, slots);
  const auto counts = detail::allocate_zeros<std::int32_t>(device, lists);
  const detail::Contest<float> contest{
      {boxes.get(), width}, lists,      candidates.size, candidates.rows, options.nms_threshold,
      options.max_boxes,    kept.get(), counts.get()};
  detail::suppress_boxes(device, contest);
  auto result = detail::Access::make<Detections<Device>>(device, batch_size, slots / batch_size,
                                                         width, checks);
  detail::run_each(
      device, slots,
      detail::CollectBoxes{candidates, contest, result.boxes.data(), result.scores.data(),
                           result.labels.data(), result.counts.data()});
  return result;
}

}  // namespace spvox
