// The functions of spvox.hpp on tracked tensors. Their other operands get no gradient.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "spvox/backward/corner_pool.hpp"
#include "spvox/backward/lookup.hpp"
#include "spvox/backward/rearrange.hpp"
#include "spvox/ops/add_union.hpp"
#include "spvox/ops/combine.hpp"
#include "spvox/ops/prune.hpp"
#include "spvox/ops/tracked.hpp"
#include "spvox/train/tracked.hpp"

namespace spvox {

template <class A, class B, class Sum>
[[nodiscard]] auto add(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b) {
  detail::require_same_tape("add", a, b);
  const std::array slots{detail::trace_of(a).slot, detail::trace_of(b).slot};
  return detail::derive(detail::trace_of(a).recording, spvox::add(a.value(), b.value()),
                        slots[0] || slots[1], [slots](auto& /*playing*/, const auto& gradient) {
                          for (const auto& slot : slots) {
                            if (slot) slot->add(gradient);
                          }
                        });
}

template <class First, class... Rest, class Sum>
[[nodiscard]] auto concatenate(const Tracked<First, Sum>& first,
                               const Tracked<Rest, Sum>&... rest) {
  (detail::require_same_tape("concatenate", first, rest), ...);
  const auto part = [](const auto& x) {
    return std::pair(detail::trace_of(x).slot,
                     static_cast<int>(detail::matrix_of(x.value()).extent(1)));
  };
  const std::array parts{part(first), part(rest)...};
  const bool needed =
      std::ranges::any_of(parts, [](const auto& one) { return one.first != nullptr; });
  return detail::derive(detail::trace_of(first).recording,
                        spvox::concatenate(first.value(), rest.value()...), needed,
                        [parts](auto& /*playing*/, const auto& gradient) {
                          int start = 0;
                          for (const auto& [slot, channels] : parts) {
                            if (slot) slot->add(concatenate_backward(start, channels, gradient));
                            start += channels;
                          }
                        });
}

template <class A, class B, class Sum>
[[nodiscard]] auto add_union(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b,
                             std::optional<int> capacity) {
  detail::require_same_tape("add_union", a, b);
  const auto y = spvox::add_union(a.value(), b.value(), capacity);
  const std::array terms{std::pair(detail::trace_of(a).slot, a.coordinates()),
                         std::pair(detail::trace_of(b).slot, b.coordinates())};
  return detail::derive(detail::trace_of(a).recording, y, terms[0].first || terms[1].first,
                        [terms, output = y.coordinates()](auto& /*playing*/, const auto& gradient) {
                          for (const auto& [slot, cells] : terms) {
                            if (slot) slot->add(add_union_backward(cells, output, gradient));
                          }
                        });
}

template <class X, class Sum, class Mask>
[[nodiscard]] auto prune(const Tracked<X, Sum>& x, const Mask& mask, std::optional<int> capacity) {
  const auto y = spvox::prune(x.value(), mask, capacity);
  return detail::derive_from(
      x, y, [input = x.coordinates(), output = y.coordinates()](const auto& gradient) {
        return prune_backward(input, output, gradient);
      });
}

template <class X, class Sum>
[[nodiscard]] auto from_dense(const Tracked<X, Sum>& map, DenseLayout layout,
                              std::optional<int> capacity) {
  const auto y = spvox::from_dense(map.value(), layout, capacity);
  return detail::derive_from(map, y, [output = y.coordinates(), layout](const auto& gradient) {
    return from_dense_backward(output, layout, gradient);
  });
}

template <int Dim, class X, class Sum, class Indices>
[[nodiscard]] auto merge_duplicates(const Tracked<X, Sum>& features, const Indices& indices,
                                    const Extents<Dim>& shape, int batch_size, Merge merge) {
  const auto y = spvox::merge_duplicates(features.value(), indices, shape, batch_size, merge);
  return detail::derive_from(features, y,
                             [indices, merged = y.coordinates(), merge](const auto& gradient) {
                               return merge_duplicates_backward(indices, merged, merge, gradient);
                             });
}

template <class X, class Sum, class Cells>
[[nodiscard]] auto features_at(const Tracked<X, Sum>& x, const Cells& cells) {
  return detail::derive_from(x, spvox::features_at(x.value(), cells),
                             [input = x.coordinates(), cells](const auto& gradient) {
                               return features_at_backward(input, cells, gradient);
                             });
}

template <class X, class Sum, class Indices>
[[nodiscard]] auto gather_rows(const Tracked<X, Sum>& table, const Indices& indices) {
  return detail::derive_from(table, spvox::gather_rows(table.value(), indices),
                             [rows = table.value(), indices](const auto& gradient) {
                               return gather_rows_backward(rows, indices, gradient);
                             });
}

template <class X, class Sum, int Dim, class Device>
[[nodiscard]] auto voxels_to_points(const Tracked<X, Sum>& x, const Voxels<Dim, Device>& voxels) {
  return detail::derive_from(
      x, spvox::voxels_to_points(x.value(), voxels),
      [voxels](const auto& gradient) { return voxels_to_points_backward(voxels, gradient); });
}

template <class X, class Sum>
[[nodiscard]] auto corner_pool(const Tracked<X, Sum>& map, CornerSide side) {
  return detail::derive_from(map, spvox::corner_pool(map.value(), side),
                             [input = map.value(), side](const auto& gradient) {
                               return corner_pool_backward(input, side, gradient);
                             });
}

}  // namespace spvox
