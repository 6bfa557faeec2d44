// The gradients of a layer norm.
#pragma once

#include <cstdint>

#include "spvox/backward/gradient.hpp"
#include "spvox/nn/layer_norm.hpp"
#include "spvox/ops/reduce_segments.hpp"

namespace spvox {
namespace detail {

template <class Sum>
struct ThroughMoments {
  Sum scale;
  Sum mean_gradient;
  Sum mean_product;

  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum gradient, Sum standard) const {
    return scale * (gradient - mean_gradient - standard * mean_product);
  }
};

/// Writes the input's gradient, and leaves each row's moments for the weight's.
template <class T>
struct NormalizeRowBackward {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<const T> gradient;
  const Sum* weight;
  Sum eps;
  Matrix<T> result;  // or null
  Sum* moments;      // [rows, 2]

  template <int N, class Team>
  SPVOX_HOST_DEVICE SPVOX_INLINE void visit(std::int64_t index) const {
    const TeamRow<Sum, N, Team> row{index, input.pitch};
    const auto standardize = Standardize<Sum>::of(row, input, eps);
    if (Team::rank() == 0)
      Pack<Sum, 2>{{standardize.mean, standardize.scale}}.store(moments + 2 * index);
    if (!result.data) return;
    const auto standard = zip<Sum>(standardize, input);
    const auto weighted = zip<Sum>(Times{}, gradient, per_channel(weight));
    const ThroughMoments<Sum> through{standardize.scale, row.mean(weighted),
                                      row.mean(zip<Sum>(Times{}, weighted, standard))};
    row.copy(zip<Sum>(through, weighted, standard), result);
  }
};

struct TimesStandardized {
  template <class Sum>
  SPVOX_HOST_DEVICE SPVOX_INLINE Sum operator()(Sum gradient, Sum x, Sum mean, Sum scale) const {
    return gradient * Standardize<Sum>{mean, scale}(x);
  }
};

}  // namespace detail

template <class T, class Device, FeatureRows X>
[[nodiscard]] LayerGradients<T, 1, Device> backward(const LayerNorm<T, Device>& layer, const X& x,
                                                    const detail::OutputGradient<X>& gradient,
                                                    BackwardOptions wanted = {}) {
  if constexpr (detail::require_input<T, Device, X>) {
    using Sum = Accumulator<T>;
    const int channels = layer.options().channels;
    detail::RowOperands operands("LayerNorm", x);
    operands.require_channels(channels, "channels");
    operands.add("the weights are", layer.device());
    const detail::Rows rows = operands.rows;
    const auto values = detail::read_gradient(operands, gradient, {rows.capacity, channels});

    const Device& device = x.device();
    std::optional<Tensor<T, 2, Device>> input;
    if (wanted.input) input.emplace(device, gradient.shape());
    const auto moments =
        detail::allocate<Sum>(device, 2 * std::int64_t{detail::greater(rows.capacity, 1)});
    for_each_row<T>(device, rows, channels,
                    detail::NormalizeRowBackward<T>{operands.input,
                                                    values,
                                                    layer.weight().data(),
                                                    static_cast<Sum>(layer.options().eps),
                                                    {input ? input->data() : nullptr, channels},
                                                    moments.get()});
    const auto products = detail::zip<Sum>(detail::TimesStandardized{}, values, operands.input,
                                           detail::PerRow<Sum>{moments.get(), 2},
                                           detail::PerRow<Sum>{moments.get() + 1, 2});
    return {input, detail::sum_rows<Sum>(device, rows, channels, products),
            detail::sum_rows<Sum>(device, rows, channels, values)};
  }
}

}  // namespace spvox
