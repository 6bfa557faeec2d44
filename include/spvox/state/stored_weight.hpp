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

/// What a tensor of a layer is, as far as training or some layout treats it apart.
enum class Role : std::uint8_t {
  /// Trained, and stored as it is.
  parameter,
  /// A parameter `[channels]` that MinkowskiEngine stores as `[1, channels]`.
  row,
  /// Trained, and stored in the checkpoint's layout.
  kernel,
  /// A kernel of one tap and stride 1, which other libraries run as one matrix product.
  matrix_kernel,
  depthwise_kernel,
  statistic,
  /// One integer, which old and stripped checkpoints lack. PyTorch accepts them too.
  counter,
};

inline bool is_kernel(Role role) { return role >= Role::kernel && role <= Role::depthwise_kernel; }

class StoredWeight {
 public:
  /// `shape` is spvox's.
  StoredWeight(WeightLayout layout, std::span<const std::int64_t> shape, Role role)
      : shape_(shape.begin(), shape.end()), out_channels_(shape.front()) {
    if (role == Role::counter) shape_.clear();
    if (role == Role::row && layout == WeightLayout::minkowski) shape_ = {1, shape.front()};
    if (!is_kernel(role)) return;
    const bool plain_matrix = role == Role::matrix_kernel;
    constexpr int most_masked_taps = 32;  // beyond them spconv 2.1 has only its `Native` kernels
    const auto kernel = shape.subspan(1, shape.size() - 2);
    const std::int64_t taps = element_count("WeightLayout", kernel);
    if (layout == WeightLayout::spconv2_1)
      layout = taps > most_masked_taps ? WeightLayout::spconv2_0 : WeightLayout::spconv2;
    switch (layout) {
      case WeightLayout::spconv1:
        shape_.erase(shape_.begin());
        shape_.push_back(shape.front());
        run_ = 1;
        break;
      case WeightLayout::spconv2_0:
        std::rotate(shape_.begin(), shape_.begin() + 1, shape_.end() - 1);
        run_ = plain_matrix ? 1 : shape.back();
        break;
      case WeightLayout::spconv2: run_ = plain_matrix ? 1 : 0; break;
      case WeightLayout::plain: break;
      case WeightLayout::minkowski:
      case WeightLayout::torchsparse:
        shape_ = {taps, shape.back(), shape.front()};
        if (role != Role::kernel) shape_.erase(shape_.begin() + (plain_matrix ? 0 : 1));
        if ((layout == WeightLayout::minkowski || taps % 2 == 1) && std::ranges::max(kernel) < taps)
          reversed_kernel_.assign(kernel.begin(), kernel.end());
        run_ = 1;
        break;
      default:
        fail("WeightLayout", "there is no layout ", static_cast<int>(layout),
             "; use one by its name");
    }
    if (out_channels_ == 1 || std::cmp_equal(taps * shape.back(), run_)) run_ = 0;
  }

  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }

  /// Whether both take the same values from a tensor that fits them.
  [[nodiscard]] bool reads_as(const StoredWeight& other) const {
    return run_ == other.run_ && reversed_kernel_ == other.reversed_kernel_;
  }

  template <class T>
  [[nodiscard]] std::vector<T> from_stored(std::vector<T> values) const {
    if (!reversed_kernel_.empty()) values = with_axes_reversed(values, true);
    return run_ > 0 ? transposed(values, values.size() / run_ / out_channels_) : std::move(values);
  }

  template <class T>
  [[nodiscard]] std::vector<T> to_stored(std::vector<T> values) const {
    if (run_ > 0) values = transposed(values, out_channels_);
    return reversed_kernel_.empty() ? std::move(values) : with_axes_reversed(values, false);
  }

 private:
  /// Moves the taps of `[taps, ...]` from the stored order to spvox's, or back.
  template <class T>
  [[nodiscard]] std::vector<T> with_axes_reversed(const std::vector<T>& values,
                                                  bool reading) const {
    const std::int64_t taps = shape_.front();
    const std::int64_t size = std::ssize(values) / taps;
    auto result = host_values<T>("WeightLayout", std::ssize(values));
    for (std::int64_t stored = 0; stored < taps; ++stored) {
      std::int64_t own = 0;
      for (std::int64_t rest = stored; const std::int64_t extent : reversed_kernel_)
        own = own * extent + std::exchange(rest, rest / extent) % extent;
      std::copy_n(values.begin() + (reading ? stored : own) * size, size,
                  result.begin() + (reading ? own : stored) * size);
    }
    return result;
  }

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
  /// The kernel's extents, if its stored taps run with the first axis fastest.
  std::vector<std::int64_t> reversed_kernel_;
};

}  // namespace spvox::detail
