// Converts convolution weights between spvox's `[out, kernel..., in]` and a checkpoint's layout.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "spvox/state/format.hpp"

namespace spvox::detail {

class StoredWeight {
 public:
  /// Stored as spvox has it.
  explicit StoredWeight(std::span<const std::int64_t> shape)
      : shape_(shape.begin(), shape.end()), out_channels_(shape.front()) {}

  /// spconv 2 runs a `plain_matrix` as one matrix product, on its values as they lie.
  StoredWeight(WeightLayout layout, std::span<const std::int64_t> shape, bool plain_matrix)
      : StoredWeight(shape) {
    switch (layout) {
      case WeightLayout::spconv1:
        out_last_ = true;
        std::ranges::rotate(shape_, shape_.begin() + 1);
        return;
      case WeightLayout::spconv2: out_last_ = plain_matrix; return;
    }
    fail("WeightLayout", "there is no layout ", static_cast<int>(layout), "; use one by its name");
  }

  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }

  template <class T>
  [[nodiscard]] std::vector<T> from_stored(std::vector<T> values) const {
    return out_last_ ? transposed(values, values.size() / out_channels_) : std::move(values);
  }

  template <class T>
  [[nodiscard]] std::vector<T> to_stored(std::vector<T> values) const {
    return out_last_ ? transposed(values, out_channels_) : std::move(values);
  }

 private:
  template <class T>
  static std::vector<T> transposed(const std::vector<T>& matrix, std::size_t rows) {
    const std::size_t columns = matrix.size() / rows;
    auto result = host_values<T>("WeightLayout", std::ssize(matrix));
    for (std::size_t i = 0; i < matrix.size(); ++i)
      result[i % columns * rows + i / columns] = matrix[i];
    return result;
  }

  std::vector<std::int64_t> shape_;
  std::size_t out_channels_;
  /// Whether the values lie in `[kernel..., in, out]` order, whatever the shape says.
  bool out_last_ = false;
};

}  // namespace spvox::detail
