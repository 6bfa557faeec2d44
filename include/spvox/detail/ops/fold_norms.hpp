// Folds the biases and batch norms of several layers in one launch, from values as PyTorch keeps
// them.
#pragma once

#include <cstdint>

#include "spvox/ops/rows/batch_norm.hpp"

namespace spvox::detail {

/// A value for each channel, of `T` or of its sums. An absent one is null.
template <class T>
struct ChannelValues {
  const void* values = nullptr;
  bool narrow = false;

  [[nodiscard]] SPVOX_HOST_DEVICE Accumulator<T> at(int channel, Accumulator<T> absent) const {
    if (!values) return absent;
    if (narrow) return convert<Accumulator<T>>(static_cast<const T*>(values)[channel]);
    return static_cast<const Accumulator<T>*>(values)[channel];
  }
};

/// A call takes one channel of one layer.
template <class T>
struct FoldNorms {
  using Sum = Accumulator<T>;
  static constexpr int most = 32;

  struct Layer {
    int channels;
    double eps;
    ChannelValues<T> bias;  // of the convolution
    ChannelValues<T> weight;
    ChannelValues<T> offset;
    ChannelValues<T> mean;
    ChannelValues<T> variance;
    Sum* scale;
    Sum* shift;
  };

  int widest = 0;
  Layer layers[most]{};

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const Layer& layer = layers[static_cast<int>(i) / widest];
    const int c = static_cast<int>(i) % widest;
    if (c >= layer.channels) return;
    const Sum weight = layer.weight.at(c, 1);
    const Sum offset = layer.offset.at(c, 0);
    const Sum mean = layer.mean.at(c, 0) - layer.bias.at(c, 0);
    const Sum variance = layer.variance.at(c, 1);
    FoldBatchNorm<Sum>{layer.eps, &weight,         &offset,        &mean,
                       &variance, layer.scale + c, layer.shift + c}(0);
  }
};

}  // namespace spvox::detail
