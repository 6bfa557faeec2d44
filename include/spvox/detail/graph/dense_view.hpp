// What `Transpose` and `Reshape` make of a dense map, so that one scatter writes the result.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/core/tensor.hpp"

namespace spvox::detail {

/// A view of the *map*, `[batch, channels, shape...]`. Each of its axes joins some of the map's, so
/// it also fits another grid or batch size than the file's.
class DenseView {
  using Sizes = std::vector<std::int64_t>;

 public:
  static constexpr int max_rank = 8;

  DenseView() = default;
  explicit DenseView(int rank) {
    for (int axis = 0; axis < rank; ++axis) joined_.push_back({axis});
  }

  /// The map's axes as they lie in memory.
  [[nodiscard]] std::vector<int> order() const {
    std::vector<int> all;
    for (const auto& axes : joined_) all.insert(all.end(), axes.begin(), axes.end());
    return all;
  }

  [[nodiscard]] Sizes shape(std::string_view operation, const Sizes& map) const {
    Sizes sizes = fixed_;
    if (sizes.empty()) {
      for (const auto& axes : joined_) {
        sizes.push_back(1);
        for (const int axis : axes) sizes.back() *= map[axis];
      }
      return sizes;
    }
    if (order().front() == 0) sizes[0] *= map[0];
    if (element_count(operation, sizes) == element_count(operation, map)) return sizes;
    fail(operation, "the shape ", fixed_, " does not hold the map ", map, "; use the file's grid");
  }

  void transpose(std::string_view operation, const Sizes& permutation) {
    if (!fixed_.empty())
      fail(operation, "it follows a Reshape that splits an axis; transpose the output yourself");
    Sizes axes(joined_.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(permutation, axes))
      fail(operation, "dims must hold each of ", axes, " once, got ", permutation);
    const auto before = joined_;
    for (std::size_t i = 0; i < axes.size(); ++i) joined_[i] = before[permutation[i]];
  }

  /// One of `sizes` may be -1, for the rest.
  void reshape(std::string_view operation, const Sizes& map, Sizes sizes) {
    const std::int64_t total = element_count(operation, map);
    const Sizes given = sizes;
    const auto rest = std::ranges::find(sizes, -1);
    if (rest != sizes.end()) {
      *rest = 1;
      *rest = total / greater<std::int64_t>(element_count(operation, sizes), 1);
    }
    if (sizes.empty() || element_count(operation, sizes) != total) {
      fail(operation, "dims ", given, " do not hold the ", total, " values of its input, ",
           shape(operation, map));
    }

    const std::vector<int> axes = order();
    auto next = axes.begin();
    std::vector<std::vector<int>> joined(sizes.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      // An axis of one cell joins the one before it, unless the new shape has a place for it.
      const bool placed = i + 1 < sizes.size() && (sizes[i + 1] == 1 || sizes[i] == 1);
      std::int64_t product = 1;
      while (next != axes.end() &&
             (product < sizes[i] || (map[*next] == 1 && (joined[i].empty() || !placed)))) {
        product *= map[*next];
        joined[i].push_back(*next++);
      }
      if (product != sizes[i]) return static_cast<void>(fixed_ = sizes);
    }
    joined_ = std::move(joined);
    fixed_.clear();
  }

 private:
  std::vector<std::vector<int>> joined_;
  /// The shape for one sample, after a `Reshape` that splits an axis of the map.
  Sizes fixed_;
};

}  // namespace spvox::detail
