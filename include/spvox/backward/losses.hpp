// Losses, as tensors of one value, and their gradients times a `scale`. A loss over nothing is 0.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/backward/gradient.hpp"
#include "spvox/core/first_fault.hpp"
#include "spvox/ops/combine.hpp"
#include "spvox/ops/reduce_segments.hpp"
#include "spvox/ops/smooth_functions.hpp"

namespace spvox {

struct CrossEntropyOptions {
  /// Rows with this label count for nothing.
  std::int64_t ignore_index = -100;
};

namespace detail {

template <class X>
using LossValue = Tensor<Accumulator<typename X::value_type>, 1, typename X::device_type>;

/// `[1]`: the sum of all values, or their mean.
template <class Sum, class Device, class Source>
Tensor<Sum, 1, Device> sum_all(const Device& device, Rows rows, int channels, const Source& source,
                               bool mean = false) {
  const auto columns = sum_rows<Sum>(device, rows, channels, source, mean);
  return sum_rows<Sum>(device, {channels}, 1, Matrix<const Sum>{columns.data(), 1}, mean);
}

/// Writes for each row its loss, whether it counts, its largest logit, and how far the logarithm of
/// its sum of exponentials lies above that. Adding the last two would round a large row's softmax.
template <class T, class Label>
struct ScoreRows {
  using Sum = Accumulator<T>;
  static constexpr int terms = 4;

  Rows rows;
  Matrix<const T> logits;
  const Label* labels;
  std::int64_t ignored;
  Sum* scores;  // [rows, terms]
  FirstFault::View faults;

  SPVOX_HOST_DEVICE void operator()(std::int64_t row) const {
    if (row >= rows.count()) return;
    const T* values = logits.data + row * logits.pitch;
    Sum largest = convert<Sum>(values[0]);
    for (int c = 1; c < logits.pitch; ++c) largest = maximum(largest, convert<Sum>(values[c]));
    Sum sum = 0;
    for (int c = 0; c < logits.pitch; ++c) sum += decay(largest - convert<Sum>(values[c]));
    const Sum excess = std::log(sum);

    const std::int64_t label = labels[row];
    const bool counts = label != ignored && label >= 0 && label < logits.pitch;
    if (!counts && label != ignored) faults.note(row);
    scores[row * terms] = counts ? (largest - convert<Sum>(values[label])) + excess : 0;
    scores[row * terms + 1] = counts;
    scores[row * terms + 2] = largest;
    scores[row * terms + 3] = excess;
  }
};

template <class T, class Label>
struct SoftmaxMinusLabel {
  using Sum = Accumulator<T>;

  ScoreRows<T, Label> scored;
  const Sum* totals;
  Sum scale;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const Sum* scores = scored.scores + row * scored.terms;
    if (scores[1] == 0) return {};
    const Sum factor = scale / totals[1];
    const int label = static_cast<int>(scored.labels[row]) - channel;
    auto values = load_as<Sum, N>(scored.logits, row, channel);
    for (int i = 0; i < N; ++i)
      values[i] =
          (decay(scores[2] - values[i] + scores[3]) - static_cast<Sum>(i == label)) * factor;
    return values;
  }
};

template <class Sum>
struct MeanLoss {
  const Sum* totals;
  Sum* loss;

  SPVOX_HOST_DEVICE void operator()(std::int64_t /*i*/) const {
    *loss = totals[0] / greater<Sum>(totals[1], 1);
  }
};

/// Scores the rows, checks the labels, and returns `finish(scored, totals)`.
template <class X, class Stored, class Device, class Finish>
auto with_scores(const X& logits, const Tensor<Stored, 1, Device>& labels,
                 const CrossEntropyOptions& options, const Finish& finish) {
  using T = typename X::value_type;
  using Sum = Accumulator<T>;
  using Label = std::remove_const_t<Stored>;
  using Scored = ScoreRows<T, Label>;
  static_assert(std::is_integral_v<Label>, "spvox: labels are integers; convert them with .cast");
  RowOperands operands("cross_entropy", logits);
  operands.add("the labels are", labels.device());
  const Rows rows = operands.rows;
  const int classes = checked_channels("cross_entropy", "the classes", operands.input.pitch);
  if (labels.size() != rows.capacity) {
    fail("cross_entropy", "give a label for each of the ", rows.capacity, " rows, got ",
         labels.size());
  }

  const Device& device = logits.device();
  const auto scores = allocate<Sum>(device, std::int64_t{rows.capacity} * Scored::terms);
  const FirstFault faults(device);
  const Scored scored{rows,         operands.input, labels.data(), options.ignore_index,
                      scores.get(), faults.view()};
  for_each(device, rows.capacity, scored);
  const auto totals =
      sum_rows<Sum>(device, rows, Scored::terms, Matrix<const Sum>{scores.get(), Scored::terms});
  if (const auto row = faults.find("cross_entropy", device)) {
    fail("cross_entropy", "row ", *row, " has the label ", +fetch(device, labels.data() + *row),
         "; use 0 to ", classes - 1, ", or the ignore_index ", options.ignore_index);
  }
  return finish(scored, totals.data());
}

/// A source: twice the scale over the number of values.
template <class Sum>
struct SquareSlope {
  Rows rows;
  double scale;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t /*row*/,
                                                                 int /*channel*/) const {
    return repeated<Sum, N>(2 * static_cast<Sum>(scale) / static_cast<Sum>(rows.count()));
  }
};

template <class T, class Device, class X, class Y>
Matrix<const T> read_target(RowOperands<T, Device>& operands, const X& x, const Y& target) {
  const Matrix<const T> values = operands.read("the target is", matrix_of(target));
  joined_rows(operands.operation(), x, "the target", target);
  require_same_channels(operands.operation(), operands.input.pitch, "the target", values.pitch);
  return values;
}

}  // namespace detail

/// The mean, over the rows that count, of minus the log-softmax at their label. Waits once, and
/// throws `InvalidArgument` for a label that is no class.
template <FeatureRows X, class Label, class Device>
[[nodiscard]] detail::LossValue<X> cross_entropy(const X& logits,
                                                 const Tensor<Label, 1, Device>& labels,
                                                 const CrossEntropyOptions& options = {}) {
  if constexpr (detail::require_same_device<typename X::device_type, Device>) {
    return detail::with_scores(
        logits, labels, options, [&]<class Sum>(const auto& /*scored*/, Sum* totals) {
          Tensor<Sum, 1, Device> loss(logits.device(), {1});
          for_each(logits.device(), 1, detail::MeanLoss<Sum>{totals, loss.data()});
          return loss;
        });
  }
}

/// Waits once.
template <FeatureRows X, class Label, class Device>
[[nodiscard]] detail::InputGradient<X> cross_entropy_backward(
    const X& logits, const Tensor<Label, 1, Device>& labels,
    const CrossEntropyOptions& options = {}, double scale = 1) {
  if constexpr (detail::require_same_device<typename X::device_type, Device>) {
    using T = typename X::value_type;
    return detail::with_scores(
        logits, labels, options, [&]<class Sum>(const auto& scored, Sum* totals) {
          const detail::SoftmaxMinusLabel<T, std::remove_const_t<Label>> slopes{
              scored, totals, static_cast<Sum>(scale)};
          return detail::tabulate<T>(logits.device(), scored.rows, scored.logits.pitch, slopes);
        });
  }
}

/// The mean over all rows and channels. A sparse target must share the coordinates of `x`.
template <FeatureRows X, FeatureRows Y>
[[nodiscard]] detail::LossValue<X> mean_squared_error(const X& x, const Y& target) {
  if constexpr (detail::require_same_kind<X, Y>) {
    using Sum = Accumulator<typename X::value_type>;
    detail::RowOperands operands("mean_squared_error", x);
    const auto wanted = detail::read_target(operands, x, target);
    return detail::sum_all<Sum>(x.device(), operands.rows, wanted.pitch,
                                detail::zip<Sum>(detail::SquaredDistance{}, operands.input, wanted),
                                true);
  }
}

template <FeatureRows X, FeatureRows Y>
[[nodiscard]] detail::InputGradient<X> mean_squared_error_backward(const X& x, const Y& target,
                                                                   double scale = 1) {
  if constexpr (detail::require_same_kind<X, Y>) {
    using T = typename X::value_type;
    using Sum = Accumulator<T>;
    detail::RowOperands operands("mean_squared_error", x);
    const auto wanted = detail::read_target(operands, x, target);
    return detail::tabulate<T>(
        x.device(), operands.rows, wanted.pitch,
        detail::zip<Sum>(
            detail::Times{}, detail::zip<Sum>(detail::Minus{}, operands.input, wanted),
            detail::SquareSlope<Sum>{operands.rows, scale / detail::greater(wanted.pitch, 1)}));
  }
}

}  // namespace spvox
