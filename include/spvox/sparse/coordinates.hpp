// The active cells of a sparse tensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/core/tensor.hpp"
#include "spvox/detail/cells/cells.hpp"
#include "spvox/detail/cells/repeated_cells.hpp"
#include "spvox/sparse/extents.hpp"

namespace spvox {

/// In the place of a grid's shape and batch size, for cells that may lie anywhere.
template <int Dim>
struct NoGrid {
  /// Every position is a multiple of this.
  Extents<Dim> tensor_stride = 1;
  /// By default, one more than the highest batch index.
  std::optional<int> batch_size{};
};

/// Cells in a batch of grids, distinct by default, checked once and never changed.
///
/// Copies share the cells and the indice pairs that layers build from them. Pairs are cached by
/// geometry, so layers that can share them do.
template <int Dim, DevicePolicy Device>
class Coordinates {
 public:
  /// Copies `indices`, of shape `[N, 1 + Dim]`: the batch index, then a position on each axis of
  /// `shape`. Rows keep their order. Waits once, and throws `InvalidArgument` for a row outside the
  /// grid or two rows in one cell.
  template <class Index, class Other>
  Coordinates(const Tensor<Index, 2, Other>& indices, const Extents<Dim>& shape, int batch_size = 1)
      : Coordinates("Coordinates", indices, shape, batch_size) {}

  /// With `Repeats::allowed`, rows may share a cell, as they may in spconv; it then waits three
  /// times. An operator that has no rule for them throws `InvalidArgument`.
  template <class Index, class Other>
  Coordinates(const Tensor<Index, 2, Other>& indices, const Extents<Dim>& shape, int batch_size,
              Repeats repeats)
      : Coordinates(repeats == Repeats::allowed ? repeating(indices, shape, batch_size)
                                                : Coordinates(indices, shape, batch_size).state_) {}

  /// The first form for signed cells, in MinkowskiEngine's way. They get the smallest grid that
  /// holds them, of up to 2^30 cells an axis and 2^62 in all. Waits twice.
  template <class Index, class Other, std::same_as<NoGrid<Dim>> Options>  // braces are a shape
  Coordinates(const Tensor<Index, 2, Other>& indices, const Options& options)
      : Coordinates(fitted(indices, options)) {}

  /// Does not wait. Only the first `count(0)` rows of `indices` are in use. It keeps those that
  /// come before the first bad row, and leaves the error to `check()`.
  template <class Index>
  Coordinates(const Tensor<Index, 2, Device>& indices, const Extents<Dim>& shape, int batch_size,
              const std::type_identity_t<Tensor<const std::int32_t, 1, Device>>& count)
      : Coordinates(detail::cells_from_counted_indices<Device>(
            "Coordinates", indices, detail::Grid::checked("Coordinates", batch_size, shape),
            count)) {
    static_assert(detail::require_index_type<Index>);
  }

  /// Coordinates of another device do not compile.
  template <class Other>
  Coordinates(const Coordinates<Dim, Other>& other)
      : Coordinates(detail::if_same_device<Device, Other, Coordinates>(other)) {}

  [[nodiscard]] const Device& device() const { return cells().device(); }
  [[nodiscard]] const Extents<Dim>& shape() const { return unmoved().shape_; }
  [[nodiscard]] int batch_size() const { return cells()->grid.batch_size; }

  /// `[capacity(), 1 + Dim]`. Rows from `rows()` on are unspecified.
  [[nodiscard]] const Tensor<const std::int32_t, 2, Device>& indices() const {
    return cells().indices();
  }

  /// Whether the grid was stated. If not, `shape()` is that of a box around the cells, in steps of
  /// the tensor stride from `origin()` on, and a dense map covers that box.
  [[nodiscard]] bool has_grid() const { return !cells()->grid.fitted; }
  [[nodiscard]] const Extents<Dim>& tensor_stride() const { return unmoved().tensor_stride_; }
  [[nodiscard]] Extents<Dim> origin() const {
    Extents<Dim> corner = tensor_stride();
    for (int axis = 0; axis < Dim; ++axis) corner[axis] *= cells()->grid.first[axis];
    return corner;
  }

  /// The rows in memory: the capacity that their operation stated, or else `rows()`.
  [[nodiscard]] std::int64_t capacity() const { return cells().rows().capacity; }

  /// The rows in use. Waits only if their operation stated a capacity.
  [[nodiscard]] std::int64_t rows() const { return detail::fetch_count(device(), cells().rows()); }

  /// Throws the first error that an operation on the way to these coordinates could not, since it
  /// did not wait: `CapacityError` for an overflow, and `InvalidArgument` for a bad row or count.
  /// Waits once if there was such an operation.
  void check() const { cells().checks.raise_first(device()); }

  /// The same cells and pairs, with nothing left to `check()`. State that is carried from frame to
  /// frame needs this, or it would keep the checks of them all.
  [[nodiscard]] Coordinates without_checks() const {
    return Coordinates(detail::Cells<Device>{cells().set});
  }

  /// A copy without the cached pairs, and with no way back for an inverse convolution. The cells
  /// are not checked again.
  template <DevicePolicy Target>
  [[nodiscard]] Coordinates<Dim, Target> to(const Target& target) const {
    return detail::Access::make<Coordinates<Dim, Target>>(cells().to(target));
  }

  /// Frees the cached pairs. Layers build them again when they need them.
  void release_pairs() const { cells()->cache->clear(); }

  /// Whether both are copies of one object; the cells are not compared.
  [[nodiscard]] bool same_as(const Coordinates& other) const {
    return state_.same_as(other.state_);
  }

 private:
  friend detail::Access;

  explicit Coordinates(detail::Cells<Device> typeless)
      : state_(std::move(typeless)),
        shape_(state_->grid.shape.template extents<Dim>()),
        tensor_stride_(state_->grid.stride.template extents<Dim>()) {}

  template <class Index, class Other>
  Coordinates(std::string_view operation, const Tensor<Index, 2, Other>& indices,
              const Extents<Dim>& shape, int batch_size)
      : Coordinates(
            on_grid(operation, indices, detail::Grid::checked(operation, batch_size, shape))) {}

  template <class Index, class Other>
  static detail::Cells<Device> on_grid(std::string_view operation,
                                       const Tensor<Index, 2, Other>& indices,
                                       const detail::Grid& grid) {
    if constexpr (detail::require_same_device<Device, Other> && detail::require_index_type<Index>)
      return detail::cells_from_indices<Device>(operation, indices, grid);
  }

  template <class Index, class Other>
  static detail::Cells<Device> repeating(const Tensor<Index, 2, Other>& indices,
                                         const Extents<Dim>& shape, int batch_size) {
    if constexpr (detail::require_same_device<Device, Other> && detail::require_index_type<Index>) {
      constexpr std::string_view name = "Coordinates";
      return detail::cells_with_repeats<Device>(name, indices,
                                                detail::Grid::checked(name, batch_size, shape));
    }
  }

  template <class Index, class Other>
  static detail::Cells<Device> fitted(const Tensor<Index, 2, Other>& indices,
                                      const NoGrid<Dim>& options) {
    if constexpr (detail::require_same_device<Device, Other> && detail::require_index_type<Index>) {
      constexpr std::string_view name = "Coordinates";
      return on_grid(
          name, indices,
          detail::fit_grid<Device>(name, indices, options.tensor_stride, options.batch_size));
    }
  }

  [[nodiscard]] const Coordinates& unmoved() const {
    detail::require_unmoved("Coordinates", state_.set != nullptr);
    return *this;
  }
  [[nodiscard]] const detail::Cells<Device>& cells() const { return unmoved().state_; }

  detail::Cells<Device> state_;
  Extents<Dim> shape_;
  Extents<Dim> tensor_stride_;
};

template <class Index, class Device, int Dim>
Coordinates(const Tensor<Index, 2, Device>&, const NoGrid<Dim>&) -> Coordinates<Dim, Device>;

namespace detail {

// The ways down from the typed API, and up again.

template <int Dim, class Device>
const Cells<Device>& untyped(const Coordinates<Dim, Device>& coordinates) {
  require_unmoved("Coordinates", Access::state(coordinates).set != nullptr);
  return Access::state(coordinates);
}

template <int Dim, class Device>
Coordinates<Dim, Device> typed(Cells<Device> cells) {
  return Access::make<Coordinates<Dim, Device>>(std::move(cells));
}

}  // namespace detail
}  // namespace spvox
