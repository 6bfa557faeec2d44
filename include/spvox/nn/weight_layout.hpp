// Converts convolution weights between spvox's `[out, kernel..., in]` and a checkpoint's layout.
#pragma once

#include <cstdint>
#include <vector>

#include "spvox/core/window.hpp"
#include "spvox/nn/state.hpp"

namespace spvox::detail {

class StoredWeight {
 public:
  template <int Dim>
  StoredWeight(WeightLayout layout, const Window<Dim>& window, int in_channels, int out_channels)
      : shape_(window.kernel.begin(), window.kernel.end()),
        out_channels_(out_channels),
        out_last_(layout == WeightLayout::spconv1 || (window.taps() == 1 && window.stride == 1)) {
    shape_.push_back(in_channels);
    shape_.insert(layout == WeightLayout::spconv1 ? shape_.end() : shape_.begin(), out_channels);
  }

  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }

  template <class T>
  [[nodiscard]] std::vector<T> from_stored(const std::vector<T>& values) const {
    return out_last_ ? transposed(values, values.size() / out_channels_) : values;
  }

  template <class T>
  [[nodiscard]] std::vector<T> to_stored(const std::vector<T>& values) const {
    return out_last_ ? transposed(values, out_channels_) : values;
  }

 private:
  template <class T>
  static std::vector<T> transposed(const std::vector<T>& matrix, std::size_t rows) {
    const std::size_t columns = matrix.size() / rows;
    std::vector<T> result(matrix.size());
    for (std::size_t i = 0; i < matrix.size(); ++i)
      result[i % columns * rows + i / columns] = matrix[i];
    return result;
  }

  std::vector<std::int64_t> shape_;
  std::size_t out_channels_;
  bool
      out_last_;  // whether the values lie in `[kernel..., in, out]` order, whatever the shape says
};

}  // namespace spvox::detail
