// Normalisation within each sample, over its rows and a group of channels, and its gradients.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "spvox/ops/rows/norm_parameters.hpp"
#include "spvox/ops/samples/global_pooling.hpp"

namespace spvox {
namespace detail {

/// A reader: `p * (x - centre) + q * g + r`, times `x - centre` if `product`. The centre and the
/// factors are those of the row's sample and channel. Every pass of the norm is one of these.
template <class T>
struct SampleTerms {
  using Sum = Accumulator<T>;

  Matrix<const T> input;
  Matrix<const T> gradient;  // or null
  Matrix<const std::int32_t> indices;
  const Sum* table;  // [samples, 4, channels]: centre, p, q and r
  bool product = false;

  template <int N>
  [[nodiscard]] SPVOX_HOST_DEVICE SPVOX_INLINE Pack<Sum, N> load(std::int64_t row,
                                                                 int channel) const {
    const Matrix<const Sum> own{
        table + std::int64_t{4} * input.pitch * indices.data[row * indices.pitch], input.pitch};
    const auto x = load_as<Sum, N>(input, row, channel);
    const auto g = gradient.data ? load_as<Sum, N>(gradient, row, channel) : Pack<Sum, N>{};
    const auto centre = own.template load<N>(0, channel);
    const auto p = own.template load<N>(1, channel);
    const auto q = own.template load<N>(2, channel);
    auto terms = own.template load<N>(3, channel);
    for (int i = 0; i < N; ++i) {
      const Sum offset = x[i] - centre[i];
      terms[i] = (p[i] * offset + q[i] * g[i] + terms[i]) * choose(product, offset, Sum{1});
    }
    return terms;
  }
};

/// Between the passes, sets the table for the next one. A call takes one group of one sample.
template <class Sum>
struct SetSampleTerms {
  enum class Next : std::uint8_t { values, squares, output, gradients, input_gradient };

  Next next;
  int channels;
  int width;  // of a group
  const std::int32_t* starts;
  NormView<Sum> norm;
  Sum* table;
  /// `[samples, channels]`, the sums of the passes.
  const Sum* values;
  const Sum* squares;
  const Sum* gradients;
  Sum* products;  // of the gradient and `x - centre`; they become the shares of the weight's

  SPVOX_HOST_DEVICE void operator()(std::int64_t group) const {
    const std::int64_t first = group * width;
    const std::int64_t sample = first / channels;
    const auto start = static_cast<int>(first % channels);
    const auto count =
        static_cast<Sum>(greater(starts[sample + 1] - starts[sample], 1)) * static_cast<Sum>(width);
    const auto mean_of = [&](const Sum* sums, Next from, bool weighted) {
      Sum total = 0;
      for (int c = 0; c < width && next >= from; ++c)
        total += sums[first + c] * (weighted ? norm.weight[start + c] : 1);
      return total / count;
    };
    const Sum centre = mean_of(values, Next::squares, false);
    const auto scale =
        static_cast<Sum>(1 / ::sqrt(mean_of(squares, Next::output, false) + norm.eps));
    const Sum drift = mean_of(gradients, Next::input_gradient, true) * scale;
    const Sum stretch = mean_of(products, Next::input_gradient, true) * scale * scale * scale;
    for (int c = start; c < start + width; ++c) {
      Sum* own = table + sample * 4 * channels + c;
      const auto set = [&](Sum p, Sum q, Sum r) {
        own[0] = centre;
        own[channels] = p;
        own[2 * channels] = q;
        own[3 * channels] = r;
      };
      switch (next) {
        case Next::output: set(scale * norm.weight[c], 0, norm.bias[c]); break;
        case Next::gradients: set(0, 1, 0); break;
        case Next::input_gradient:
          set(-stretch, scale * norm.weight[c], -drift);
          products[sample * channels + c] *= scale;
          break;
        default: set(1, 0, 0);
      }
    }
  }
};

/// Writes the output to `targets.input`, or with a `gradient`, the gradients.
template <class T, class Device>
void normalize_groups(const Device& device, const Segments& samples, SampleTerms<T> terms,
                      const NormView<Accumulator<T>>& norm, int groups,
                      const GradientTargets<T>& targets) {
  using Sum = Accumulator<T>;
  using Next = typename SetSampleTerms<Sum>::Next;
  const int channels = terms.input.pitch;
  const std::int64_t size = std::int64_t{samples.count} * channels;
  const Buffer<Sum> table = allocate<Sum>(device, 4 * size);
  Buffer<Sum> sums[4];
  for (auto& buffer : sums) buffer = allocate<Sum>(device, size);
  const Matrix<const T> gradient = std::exchange(terms.gradient, {});
  terms.table = table.get();
  const auto prepare = [&](Next next) {
    run_each(
        device, std::int64_t{samples.count} * groups,
        SetSampleTerms<Sum>{next, channels, channels / groups, samples.starts, norm, table.get(),
                            sums[0].get(), sums[1].get(), sums[2].get(), sums[3].get()});
  };
  const auto add_up = [&](int pass) {
    terms.product = pass % 2 == 1;
    reduce_segments(device, samples, terms, Summing<Sum>{},
                    Matrix<Sum>{sums[pass].get(), channels});
    terms.product = false;
  };

  prepare(Next::values);
  add_up(0);
  prepare(Next::squares);
  add_up(1);
  if (gradient.pitch > 0) {
    terms.gradient = gradient;
    prepare(Next::gradients);
    add_up(2);
    add_up(3);
  }
  prepare(gradient.pitch > 0 ? Next::input_gradient : Next::output);
  if (targets.input.data) write_rows(device, samples.rows, channels, terms, targets.input);
  const auto add_samples = [&](int pass, Sum* target) {
    if (target)
      sum_rows(device, {samples.count}, channels, Matrix<const Sum>{sums[pass].get(), channels},
               target);
  };
  add_samples(2, targets.bias);
  add_samples(3, targets.weight);
}

inline void check_groups(std::string_view operation, int channels, int groups) {
  if (groups < 1 || channels % groups != 0)
    fail(operation, "groups must divide the ", channels, " channels, got ", groups);
}

/// With no `gradient`, `buffers.input` gets the output.
template <class T, int Dim, class Device>
void group_norm_as(std::string_view operation, const SparseTensor<T, Dim, Device>& x,
                   const NormParameters<Accumulator<T>, Device>& parameters, int groups,
                   const std::type_identity_t<Tensor<const T, 2, Device>>* gradient,
                   const GradientBuffers<T, 1, Device>& buffers) {
  RowOperands operands(operation, x);
  check_groups(operation, x.channels(), groups);
  const auto norm = read_norm(operands, parameters, x.channels());
  const SampleTerms<T> terms{
      operands.input,
      gradient ? read_gradient(operands, *gradient, operands.shape()) : Matrix<const T>{},
      untyped(x.coordinates()).index_matrix(), nullptr};
  normalize_groups(x.device(), segments_of_samples(operation, *untyped(x.coordinates())), terms,
                   norm, groups, write_gradients(operands, buffers, {x.channels()}));
}

}  // namespace detail

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and the biased variance of
/// the active rows of each sample, in each of `groups` of channels. With a group for each channel
/// it is instance norm. Does not wait.
template <class T, int Dim, class Device>
[[nodiscard]] SparseTensor<T, Dim, Device> group_norm(
    const SparseTensor<T, Dim, Device>& x,
    const detail::ParametersFor<SparseTensor<T, Dim, Device>>& parameters, int groups) {
  const GradientBuffers<T, 1, Device> output{detail::allocate_like(x)};
  detail::group_norm_as<T>("group_norm", x, parameters, groups, nullptr, output);
  return x.with_features(output.input.value());
}

template <class T, int Dim, class Device>
[[nodiscard]] LayerGradients<T, 1, Device> group_norm_backward(
    const SparseTensor<T, Dim, Device>& x,
    const detail::ParametersFor<SparseTensor<T, Dim, Device>>& parameters, int groups,
    const detail::OutputGradient<SparseTensor<T, Dim, Device>>& gradient,
    BackwardOptions wanted = {}) {
  return detail::new_gradients<1>(x, parameters.weight.shape(), wanted, [&](const auto& buffers) {
    detail::group_norm_as("group_norm_backward", x, parameters, groups, &gradient, buffers);
  });
}

}  // namespace spvox
