// The cross-entropy of logits and labels, and its gradient.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "spvox/detail/kernel/smooth_functions.hpp"
#include "spvox/detail/ops/stray_value.hpp"
#include "spvox/ops/loss/loss.hpp"

namespace spvox {

struct CrossEntropyOptions {
  /// Rows with this label count for nothing.
  std::int64_t ignore_index = -100;
};

namespace detail {

/// Writes for each row its loss, its weight, its largest logit, and how far the logarithm of
/// its sum of exponentials lies above that. Adding the last two would round a large row's softmax.
template <class T, class Label>
struct ScoreRows {
  using Sum = Accumulator<T>;
  static constexpr int terms = 4;

  Rows rows;
  Matrix<const T> logits;
  const Label* labels;
  std::int64_t ignored;
  const Sum* weights;  // of each class, or null
  Sum* scores;         // [rows, terms]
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
    const Sum weight = counts && weights ? weights[label] : static_cast<Sum>(counts);
    scores[row * terms] =
        weight != 0 ? weight * ((largest - convert<Sum>(values[label])) + excess) : 0;
    scores[row * terms + 1] = weight;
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
    const Sum factor = scale / totals[1] * scores[1];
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
    *loss = totals[1] == 0 ? 0 : totals[0] / totals[1];
  }
};

template <class T, class Device>
using ClassWeights = std::type_identity_t<Tensor<const Accumulator<T>, 1, Device>>;

/// Scores the rows, checks the labels, and returns `finish(scored, totals)`.
template <class T, class Label, class Device, class Finish>
auto with_scores(RowOperands<T, Device>& operands, const Tensor<const Label, 1, Device>& labels,
                 const ClassWeights<T, Device>* weights, const CrossEntropyOptions& options,
                 const Finish& finish) {
  using Sum = Accumulator<T>;
  using Scored = ScoreRows<T, Label>;
  static_assert(std::is_integral_v<Label>, "spvox: labels are integers; convert them with .cast");
  operands.add("the labels are", labels.device());
  const Rows rows = operands.rows;
  const int classes = checked_channels("cross_entropy", "the classes", operands.input.pitch);
  if (labels.size() != rows.capacity) {
    fail("cross_entropy", "give a label for each of the ", rows.capacity, " rows, got ",
         labels.size());
  }

  const Device& device = operands.device();
  const auto scores = allocate<Sum>(device, std::int64_t{rows.capacity} * Scored::terms);
  const FirstFault faults(device);
  const Scored scored{
      rows,
      operands.input,
      labels.data(),
      options.ignore_index,
      weights ? operands.read_channels("the class weights are", *weights, classes) : nullptr,
      scores.get(),
      faults.view()};
  for_each(device, rows.capacity, scored);
  const auto totals = allocate<Sum>(device, Scored::terms);
  sum_rows(device, rows, Scored::terms, Matrix<const Sum>{scores.get(), Scored::terms},
           totals.get());
  check_stray_value("cross_entropy", device, faults, labels.data(), {classes},
                    [options](const StrayValue& label) {
                      fail("cross_entropy", "row ", label.position, " has the label ", label.value,
                           "; use 0 to ", label.limit - 1, ", or the ignore_index ",
                           options.ignore_index);
                    });
  return finish(scored, totals.get());
}

template <class T, class Label, class Device>
Tensor<Accumulator<T>, 1, Device> mean_entropy(RowOperands<T, Device>& operands,
                                               const Tensor<const Label, 1, Device>& labels,
                                               const ClassWeights<T, Device>* weights,
                                               const CrossEntropyOptions& options) {
  using Sum = Accumulator<T>;
  return with_scores(operands, labels, weights, options,
                     [&](const auto& /*scored*/, const Sum* totals) {
                       Tensor<Sum, 1, Device> loss(operands.device(), {1});
                       for_each(operands.device(), 1, MeanLoss<Sum>{totals, loss.data()});
                       return loss;
                     });
}

template <class T, class Label, class Device>
Tensor<T, 2, Device> entropy_slopes(RowOperands<T, Device>& operands,
                                    const Tensor<const Label, 1, Device>& labels,
                                    const ClassWeights<T, Device>* weights,
                                    const CrossEntropyOptions& options, double scale) {
  using Sum = Accumulator<T>;
  return with_scores(
      operands, labels, weights, options, [&](const auto& scored, const Sum* totals) {
        return tabulate<T>(operands.device(), scored.rows, scored.logits.pitch,
                           SoftmaxMinusLabel<T, Label>{scored, totals, static_cast<Sum>(scale)});
      });
}

}  // namespace detail

/// The mean, over the rows that count, of minus the log-softmax at their label. Waits once, and
/// throws `InvalidArgument` for a label that is no class. In a `Graph` it does not wait: such a row
/// counts for nothing, and `Graph::check` throws.
template <FeatureRows X, class Label, class Device>
[[nodiscard]] detail::LossValue<X> cross_entropy(const X& logits,
                                                 const Tensor<Label, 1, Device>& labels,
                                                 const CrossEntropyOptions& options = {}) {
  if constexpr (detail::require_same_device<typename X::device_type, Device>) {
    detail::RowOperands operands("cross_entropy", logits);
    return detail::mean_entropy(operands, Tensor<const Label, 1, Device>(labels), nullptr, options);
  }
}

/// Waits once.
template <FeatureRows X, class Label, class Device>
[[nodiscard]] detail::OutputRows<X> cross_entropy_backward(const X& logits,
                                                           const Tensor<Label, 1, Device>& labels,
                                                           const CrossEntropyOptions& options = {},
                                                           double scale = 1) {
  if constexpr (detail::require_same_device<typename X::device_type, Device>) {
    detail::RowOperands operands("cross_entropy", logits);
    return detail::entropy_slopes(operands, Tensor<const Label, 1, Device>(labels), nullptr,
                                  options, scale);
  }
}

/// With a weight for each class, at least 0, the mean is weighted as in PyTorch.
template <FeatureRows X, class Label, class Device, class Weight, class Other>
[[nodiscard]] detail::LossValue<X> cross_entropy(const X& logits,
                                                 const Tensor<Label, 1, Device>& labels,
                                                 const Tensor<Weight, 1, Other>& class_weights,
                                                 const CrossEntropyOptions& options = {}) {
  if constexpr (detail::require_same_device<typename X::device_type, Device> &&
                detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("cross_entropy", logits);
    const detail::ClassWeights<typename X::value_type, Device> weights = class_weights;
    return detail::mean_entropy(operands, Tensor<const Label, 1, Device>(labels), &weights,
                                options);
  }
}

template <FeatureRows X, class Label, class Device, class Weight, class Other>
[[nodiscard]] detail::OutputRows<X> cross_entropy_backward(
    const X& logits, const Tensor<Label, 1, Device>& labels,
    const Tensor<Weight, 1, Other>& class_weights, const CrossEntropyOptions& options = {},
    double scale = 1) {
  if constexpr (detail::require_same_device<typename X::device_type, Device> &&
                detail::require_same_device<Device, Other>) {
    detail::RowOperands operands("cross_entropy", logits);
    const detail::ClassWeights<typename X::value_type, Device> weights = class_weights;
    return detail::entropy_slopes(operands, Tensor<const Label, 1, Device>(labels), &weights,
                                  options, scale);
  }
}

namespace detail {

template <class X, class Sum, class... Arguments>
Loss<Sum, typename X::device_type> record_entropy(const Tracked<X, Sum>& logits,
                                                  const Arguments&... arguments) {
  return Access::make<Loss<Sum, typename X::device_type>>(
      logits, spvox::cross_entropy(logits.value(), arguments...),
      [x = logits.value(), arguments...](double weight) {
        return spvox::cross_entropy_backward(x, arguments..., weight);
      });
}

}  // namespace detail

template <FeatureRows X, class Sum, class Labels>
[[nodiscard]] Loss<Sum, typename X::device_type> cross_entropy(
    const Tracked<X, Sum>& logits, const Labels& labels, const CrossEntropyOptions& options = {}) {
  return detail::record_entropy(logits, labels, options);
}

template <FeatureRows X, class Sum, class Labels, class Weight, class Device>
[[nodiscard]] Loss<Sum, typename X::device_type> cross_entropy(
    const Tracked<X, Sum>& logits, const Labels& labels,
    const Tensor<Weight, 1, Device>& class_weights, const CrossEntropyOptions& options = {}) {
  return detail::record_entropy(logits, labels, class_weights, options);
}

}  // namespace spvox
