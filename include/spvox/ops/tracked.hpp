// Declares the tensors of training and the functions that take them; spvox/training.hpp defines
// them. So a forward pass that is written once finds both forms, whatever is included after it.
#pragma once

#include <optional>

#include "spvox/ops/corner_pool.hpp"
#include "spvox/ops/merge_duplicates.hpp"
#include "spvox/ops/voxels.hpp"

namespace spvox {

template <class A, class B, class Sum>
[[nodiscard]] auto add(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b);

template <class First, class... Rest, class Sum>
[[nodiscard]] auto concatenate(const Tracked<First, Sum>& first, const Tracked<Rest, Sum>&... rest);

template <class A, class B, class Sum>
[[nodiscard]] auto add_union(const Tracked<A, Sum>& a, const Tracked<B, Sum>& b,
                             std::optional<int> capacity = {});

template <class X, class Sum, class Mask>
[[nodiscard]] auto prune(const Tracked<X, Sum>& x, const Mask& mask,
                         std::optional<int> capacity = {});

template <class X, class Sum>
[[nodiscard]] auto from_dense(const Tracked<X, Sum>& map, DenseLayout layout,
                              std::optional<int> capacity = {});

template <int Dim, class X, class Sum, class Indices>
[[nodiscard]] auto merge_duplicates(const Tracked<X, Sum>& features, const Indices& indices,
                                    const Extents<Dim>& shape, int batch_size, Merge merge);

template <class X, class Sum, class Cells>
[[nodiscard]] auto features_at(const Tracked<X, Sum>& x, const Cells& cells);

template <class X, class Sum, class Indices>
[[nodiscard]] auto gather_rows(const Tracked<X, Sum>& table, const Indices& indices);

template <class X, class Sum, int Dim, class Device>
[[nodiscard]] auto voxels_to_points(const Tracked<X, Sum>& x, const Voxels<Dim, Device>& voxels);

template <class X, class Sum>
[[nodiscard]] auto corner_pool(const Tracked<X, Sum>& map, CornerSide side);

}  // namespace spvox
