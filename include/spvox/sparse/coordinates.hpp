// The active cells of a sparse tensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "spvox/core/tensor.hpp"
#include "spvox/sparse/cell_set.hpp"
#include "spvox/sparse/check_indices.hpp"
#include "spvox/sparse/extents.hpp"
#include "spvox/sparse/pending_checks.hpp"

namespace spvox {

template <int Dim, DevicePolicy Device>
class Coordinates;

namespace detail {

template <int Dim, class Device>
const CellSet<Dim, Device>& cell_set_of(const Coordinates<Dim, Device>& coordinates) {
  require_unmoved("Coordinates", Access::state(coordinates) != nullptr);
  return *Access::state(coordinates);
}

}  // namespace detail

/// Distinct cells in a batch of grids, checked once and never changed.
///
/// Copies share the cells and the indice pairs that layers build from them. Pairs are cached by
/// geometry, so layers that can share them do.
template <int Dim, DevicePolicy Device>
class Coordinates {
  using State = std::shared_ptr<const detail::CellSet<Dim, Device>>;

 public:
  /// Copies `indices`, of shape `[N, 1 + Dim]`: the batch index, then a position on each axis of
  /// `shape`. Rows keep their order. Waits once, and throws `InvalidArgument` for a row outside the
  /// grid or two rows in one cell.
  template <class Index, class Other>
  Coordinates(const Tensor<Index, 2, Other>& indices, const Extents<Dim>& shape, int batch_size = 1)
      : Coordinates("Coordinates", indices, shape, batch_size) {}

  /// The same for signed cells, in MinkowskiEngine's way. They get the smallest grid that holds
  /// them, of up to 2^30 cells an axis and 2^62 in all. Waits twice.
  template <class Index, class Other, std::same_as<NoGrid<Dim>> Options>  // braces are a shape
  Coordinates(const Tensor<Index, 2, Other>& indices, const Options& options) {
    static_assert(detail::require_index_type<Index>);
    state_ = detail::share(detail::cells_from_indices<Dim, Device>(
        "Coordinates", detail::if_same_device<Device, Other, Device>(indices.device()), indices,
        detail::fit_grid<Dim, Device>("Coordinates", indices, options)));
  }

  /// Does not wait. Only the first `count(0)` rows of `indices` are in use. It keeps those that
  /// come before the first bad row, and leaves the error to `check()`.
  template <class Index>
  Coordinates(const Tensor<Index, 2, Device>& indices, const Extents<Dim>& shape, int batch_size,
              const std::type_identity_t<Tensor<const std::int32_t, 1, Device>>& count) {
    static_assert(detail::require_index_type<Index>);
    auto [cells, checks] = detail::cells_from_counted_indices<Dim, Device>(
        "Coordinates", indices, detail::Grid<Dim>::checked("Coordinates", batch_size, shape),
        count);
    state_ = detail::share(std::move(cells));
    checks_ = checks;
  }

  /// Coordinates of another device do not compile.
  template <class Other>
  Coordinates(const Coordinates<Dim, Other>& other)
      : Coordinates(detail::if_same_device<Device, Other, Coordinates>(other)) {}

  [[nodiscard]] const Device& device() const { return cell_set().device(); }
  [[nodiscard]] const Extents<Dim>& shape() const { return cell_set().grid.shape; }
  [[nodiscard]] int batch_size() const { return cell_set().grid.batch_size; }

  /// `[capacity(), 1 + Dim]`. Rows from `rows()` on are unspecified.
  [[nodiscard]] const Tensor<const std::int32_t, 2, Device>& indices() const {
    const auto& cells = cell_set();
    return cells.placed ? *cells.placed : cells.indices;
  }

  /// Whether the grid was stated. If not, `shape()` is that of a box around the cells, in steps of
  /// the tensor stride from `origin()` on, and a dense map covers that box.
  [[nodiscard]] bool has_grid() const { return !cell_set().grid.fitted; }
  [[nodiscard]] const Extents<Dim>& tensor_stride() const { return cell_set().grid.stride; }
  [[nodiscard]] Extents<Dim> origin() const {
    Extents<Dim> corner = cell_set().grid.first;
    for (int axis = 0; axis < Dim; ++axis) corner[axis] *= tensor_stride()[axis];
    return corner;
  }

  /// The rows in memory: the capacity that their operation stated, or else `rows()`.
  [[nodiscard]] std::int64_t capacity() const { return cell_set().rows.capacity; }

  /// The rows in use. Waits only if their operation stated a capacity.
  [[nodiscard]] std::int64_t rows() const {
    return detail::fetch_count(device(), cell_set().rows.view());
  }

  /// Throws the first error that an operation on the way to these coordinates could not, since it
  /// did not wait: `CapacityError` for an overflow, and `InvalidArgument` for a bad row or count.
  /// Waits once if there was such an operation.
  void check() const { checks_.raise_first(device()); }

  /// The same cells and pairs, with nothing left to `check()`. State that is carried from frame to
  /// frame needs this, or it would keep the checks of them all.
  [[nodiscard]] Coordinates without_checks() const { return {state_, detail::PendingChecks()}; }

  /// A copy without the cached pairs, and with no way back for an inverse convolution. The cells
  /// are not checked again.
  template <DevicePolicy Target>
  [[nodiscard]] Coordinates<Dim, Target> to(const Target& target) const {
    const detail::CellSet<Dim, Device>& from = cell_set();
    const auto keys = from.grid.with_key_type([&]<class Key>(Key) -> detail::Buffer<void> {
      return detail::copy_to(target, device(), from.template keys_as<Key>(), capacity());
    });
    detail::CellSet<Dim, Target> copy{
        from.grid, from.rows.to(target, device()), from.indices.to(target), keys,
        detail::copy_to(target, device(), from.order.get(), capacity())};
    return detail::Access::make<Coordinates<Dim, Target>>(detail::share(std::move(copy)),
                                                          checks_.to(target, device()));
  }

  /// Frees the cached pairs. Layers build them again when they need them.
  void release_pairs() const { cell_set().cache->clear(); }

  /// Whether both are copies of one object; the cells are not compared.
  [[nodiscard]] bool same_as(const Coordinates& other) const { return state_ == other.state_; }

 private:
  friend detail::Access;

  Coordinates(State state, detail::PendingChecks checks)
      : state_(std::move(state)), checks_(std::move(checks)) {}

  template <class Index, class Other>
  Coordinates(std::string_view operation, const Tensor<Index, 2, Other>& indices,
              const Extents<Dim>& shape, int batch_size) {
    static_assert(detail::require_index_type<Index>);
    state_ = detail::share(detail::cells_from_indices<Dim, Device>(
        operation, detail::if_same_device<Device, Other, Device>(indices.device()), indices,
        detail::Grid<Dim>::checked(operation, batch_size, shape)));
  }

  [[nodiscard]] const detail::CellSet<Dim, Device>& cell_set() const {
    return detail::cell_set_of(*this);
  }

  State state_;
  /// Not part of the cells: a U-Net returns to the same ones by way of more capacities.
  detail::PendingChecks checks_;
};

template <class Index, class Device, int Dim>
Coordinates(const Tensor<Index, 2, Device>&, const NoGrid<Dim>&) -> Coordinates<Dim, Device>;

namespace detail {

template <int Dim, class Device>
Rows rows_of(const Coordinates<Dim, Device>& coordinates) {
  return cell_set_of(coordinates).rows.view();
}

template <int Dim, class Device>
Matrix<const std::int32_t> index_matrix(const Coordinates<Dim, Device>& coordinates) {
  return {coordinates.indices().data(), 1 + Dim};
}

/// The cells that `operation` found, in input with the `earlier` checks.
template <int Dim, class Device>
Coordinates<Dim, Device> coordinates_of(std::string_view operation,
                                        const std::shared_ptr<const CellSet<Dim, Device>>& cells,
                                        const PendingChecks& earlier = {}) {
  return Access::make<Coordinates<Dim, Device>>(
      cells, capacity_check(operation, cells->grid, cells->rows).after(earlier));
}

template <int Dim, class Device>
Coordinates<Dim, Device> coordinates_of(std::string_view operation, CellSet<Dim, Device>&& cells,
                                        const PendingChecks& earlier = {}) {
  return coordinates_of(operation, share(std::move(cells)), earlier);
}

/// `cells`, for a result that also has the `earlier` checks to report.
template <int Dim, class Device>
Coordinates<Dim, Device> with_checks(const Coordinates<Dim, Device>& cells,
                                     const PendingChecks& earlier) {
  return Access::make<Coordinates<Dim, Device>>(Access::state(cells),
                                                Access::checks(cells).after(earlier));
}

/// `cells`, for a result that depends on a tensor on `earlier`, and so reports its faults too.
template <int Dim, class Device>
Coordinates<Dim, Device> with_checks_of(const Coordinates<Dim, Device>& cells,
                                        const Coordinates<Dim, Device>& earlier) {
  return with_checks(cells, Access::checks(earlier));
}

}  // namespace detail
}  // namespace spvox
