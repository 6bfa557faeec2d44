// Converts convolution weights between spvox's `[out, kernel..., in]` and a checkpoint's layout.
#pragma once

#include <algorithm>
#include <cstddef>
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
    constexpr int most_masked_taps = 32;  // beyond them spconv 2.1 has only its `Native` kernels
    const std::int64_t taps = element_count("WeightLayout", shape.subspan(1, shape.size() - 2));
    if (layout == WeightLayout::spconv2_1)
      layout = taps > most_masked_taps ? WeightLayout::spconv2_0 : WeightLayout::spconv2;
    switch (layout) {
      case WeightLayout::spconv1:
        std::ranges::rotate(shape_, shape_.begin() + 1);
        run_ = 1;
        break;
      case WeightLayout::spconv2_0:
        std::rotate(shape_.begin(), shape_.begin() + 1, shape_.end() - 1);
        run_ = plain_matrix ? 1 : shape.back();
        break;
      case WeightLayout::spconv2: run_ = plain_matrix ? 1 : 0; break;
      case WeightLayout::plain: break;
      default:
        fail("WeightLayout", "there is no layout ", static_cast<int>(layout),
             "; use one by its name");
    }
    if (out_channels_ == 1 || std::cmp_equal(taps * shape.back(), run_)) run_ = 0;
  }

  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }

  /// Whether both take the same values from a tensor that fits them.
  [[nodiscard]] bool reads_as(const StoredWeight& other) const { return run_ == other.run_; }

  template <class T>
  [[nodiscard]] std::vector<T> from_stored(std::vector<T> values) const {
    return run_ > 0 ? transposed(values, values.size() / run_ / out_channels_) : std::move(values);
  }

  template <class T>
  [[nodiscard]] std::vector<T> to_stored(std::vector<T> values) const {
    return run_ > 0 ? transposed(values, out_channels_) : std::move(values);
  }

 private:
  /// Its elements are runs.
  template <class T>
  [[nodiscard]] std::vector<T> transposed(const std::vector<T>& matrix, std::size_t rows) const {
    const std::size_t columns = matrix.size() / run_ / rows;
    auto result = host_values<T>("WeightLayout", std::ssize(matrix));
    for (std::size_t i = 0; i < rows * columns; ++i) {
      std::copy_n(matrix.begin() + i * run_, run_,
                  result.begin() + (i % columns * rows + i / columns) * run_);
    }
    return result;
  }

  std::vector<std::int64_t> shape_;
  std::size_t out_channels_;
  /// The values lie as `[..., out, run]`, whatever the shape says. With 0, `out` comes first.
  std::size_t run_ = 0;
};

}  // namespace spvox::detail
