// Which input row each output reads through each tap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "spvox/kernel/operands.hpp"
#include "spvox/sparse/candidate_outputs.hpp"
#include "spvox/sparse/coordinates.hpp"
#include "spvox/sparse/window.hpp"

namespace spvox {
namespace detail {

template <class Device>
using SharedTable = std::shared_ptr<const PairTable<Device>>;

/// `[rows.capacity, taps]`: the input of each output and tap, or -1.
template <class Device>
Tensor<std::int32_t, 2, Device> list_neighbors(const Device& device, const PairTable<Device>* table,
                                               Rows rows, int taps) {
  Tensor<std::int32_t, 2, Device> result(device, {rows.capacity, taps});
  if (result.size() == 0) return result;
  fill_bytes(device, result.data(), 0xff, result.size() * sizeof(std::int32_t));
  write_neighbors(device, table, rows, result.data());
  return result;
}

template <int Dim, class Device>
struct PairsState {
  Coordinates<Dim, Device> input;
  Coordinates<Dim, Device> output;
  Window<Dim> window;
  SharedTable<Device> table;  // null if each row is paired with itself alone
  /// Whether `table` is its own reverse once its taps are mirrored. Only its builder can know.
  bool mirrored = false;
  SharedTable<Device> reversed{};  // if its builder has that too
  /// A wide window, as it leads from the finer cells to the coarser. Pooling needs no table for it,
  /// so `table` stays null until `table_of` is asked.
  std::optional<Window<Dim>> wide{};

  [[nodiscard]] bool upward() const { return window.kind >= ConvKind::transposed; }
  [[nodiscard]] const Coordinates<Dim, Device>& fine() const { return upward() ? output : input; }
  [[nodiscard]] const Coordinates<Dim, Device>& coarse() const { return upward() ? input : output; }
};

template <int Dim, class Device>
SharedTable<Device> table_of(std::string_view operation, const PairsState<Dim, Device>& pairs);

}  // namespace detail

/// The indice pairs of one geometry on one set of coordinates, as `submanifold_pairs` and its kin,
/// or a layer's `pairs()`, return them. They are identical on both devices.
///
/// Copies share the pairs, which never change and outlast `Coordinates::release_pairs`.
template <int Dim, DevicePolicy Device>
class IndicePairs {
 public:
  /// Pairs of another device do not compile.
  template <class Other>
  IndicePairs(const IndicePairs<Dim, Other>& other)
      : IndicePairs(detail::if_same_device<Device, Other, IndicePairs>(other)) {}

  [[nodiscard]] const Coordinates<Dim, Device>& input() const { return state_.input; }
  [[nodiscard]] const Coordinates<Dim, Device>& output() const { return state_.output; }
  [[nodiscard]] const Extents<Dim>& kernel_size() const { return state_.window.kernel; }

  /// `[output().capacity(), taps]`: the input row that an output reads through a tap, or -1.
  [[nodiscard]] Tensor<std::int32_t, 2, Device> neighbors() const {
    const auto table = detail::table_of("neighbors", state_);
    return detail::list_neighbors(output().device(), table.get(), detail::rows_of(output()),
                                  state_.window.taps());
  }

  /// The number of pairs, for reports: it waits, and counts on the host.
  [[nodiscard]] std::int64_t count() const {
    return std::ranges::count_if(neighbors().to_vector(), [](int row) { return row >= 0; });
  }

 private:
  friend detail::Access;

  explicit IndicePairs(detail::PairsState<Dim, Device> state) : state_(std::move(state)) {}

  detail::PairsState<Dim, Device> state_;
};

namespace detail {

/// Every cell of `grid` that an input reaches, sorted.
template <int Dim, class Device>
CellSet<Dim, Device> cells_reached_on(std::string_view operation, const Grid<Dim>& grid,
                                      const CellSet<Dim, Device>& input, const Window<Dim>& window,
                                      std::optional<int> capacity) {
  return grid.with_key_type([&]<class Key>(Key) {
    const CandidateOutputs<Key, Dim> candidates(window, grid, input.indices.data());
    return distinct_cells<Key>(operation, input.device(), candidates, input.rows.view(), grid,
                               capacity);
  });
}

template <int Dim, class Device>
CellSet<Dim, Device> reached_cells(std::string_view operation, const CellSet<Dim, Device>& input,
                                   const Window<Dim>& window, std::optional<int> capacity) {
  return cells_reached_on(operation, window.output_grid(operation, input.grid), input, window,
                          capacity);
}

template <class Device>
SharedTable<Device> share(PairTable<Device>&& table) {
  return std::make_shared<const PairTable<Device>>(std::move(table));
}

template <ConvKind Kind, int Dim, class Device>
CachedPairs<Dim, Device> make_pairs(std::string_view operation,
                                    const Coordinates<Dim, Device>& input,
                                    const Window<Dim>& window, std::optional<int> capacity) {
  const CellSet<Dim, Device>& cells = cell_set_of(input);
  if constexpr (Kind == ConvKind::submanifold) {
    static_cast<void>(window.output_grid(operation, cells.grid));
    return {share(build_pairs(cells, cells, window)), nullptr};
  } else {
    CellSet<Dim, Device> output = reached_cells(operation, cells, window, capacity);
    SharedTable<Device> table;
    if constexpr (Kind == ConvKind::transposed) {
      // Its pairs are those of the regular convolution from its output to its input.
      table = share(reverse_pairs(build_pairs(output, cells, window), output, cells));
    } else {
      if (!window.wide()) table = share(build_pairs(cells, output, window));
      output.origin = {window, Access::state(input), table};
    }
    return {table, share(std::move(output))};
  }
}

/// From the cache of `input`, or else built on its device and cached. `Kind` is the window's, as a
/// template argument so that a program compiles only the kinds that it uses.
template <ConvKind Kind, int Dim, class Device>
IndicePairs<Dim, Device> find_pairs(std::string_view operation,
                                    const Coordinates<Dim, Device>& input,
                                    const Window<Dim>& window, std::optional<int> capacity) {
  CachedPairs<Dim, Device> found;
  if (!window.pointwise()) {
    found = cell_set_of(input).cache->find_or_build({window, capacity}, input.device(), [&] {
      return make_pairs<Kind>(operation, input, window, capacity);
    });
  }
  // The cells of `Coordinates` are distinct, which the mirroring needs as well.
  PairsState<Dim, Device> state{
      input, found.output ? with_checks_of(coordinates_of(operation, found.output), input) : input,
      window, found.table, Kind == ConvKind::submanifold && window.centred()};
  if (Kind == ConvKind::regular && window.wide()) state.wide = window;
  return Access::make<IndicePairs<Dim, Device>>(state);
}

/// The pairs that made `coarse` from `fine`, built again if they were released.
template <int Dim, class Device>
SharedTable<Device> origin_table(const Origin<Dim, Device>& origin,
                                 const CellSet<Dim, Device>& fine,
                                 const CellSet<Dim, Device>& coarse) {
  const auto table = origin.table.lock();
  return table ? table : share(build_pairs(fine, coarse, origin.window));
}

/// The reverse of the pairs of `window` from `input` to `output`, from the cache or from `build()`.
template <int Dim, class Device, class Build>
SharedTable<Device> cached_reverse(const Coordinates<Dim, Device>& input,
                                   const CellSet<Dim, Device>& output, const Window<Dim>& window,
                                   const Build& build) {
  return output.cache
      ->find_or_build(PairKey<Dim>{window, {}, PairUse::reversed, Access::state(input)},
                      output.device(),
                      [&] { return CachedPairs<Dim, Device>{share(build()), nullptr}; })
      .table;
}

/// The pairs that led from `target` to `input`, leading back.
template <int Dim, class Device>
IndicePairs<Dim, Device> find_inverse_pairs(std::string_view operation,
                                            const Coordinates<Dim, Device>& input,
                                            const Coordinates<Dim, Device>& target,
                                            const Window<Dim>& window) {
  PairsState<Dim, Device> state{input, with_checks_of(target, input), window, nullptr};
  if (window.pointwise() && input.same_as(target)) {
    return Access::make<IndicePairs<Dim, Device>>(state);
  }
  check_reachable(operation, "the input is", input.device(), "the target is", target.device());
  const CellSet<Dim, Device>& coarse = cell_set_of(input);
  const CellSet<Dim, Device>& fine = cell_set_of(target);
  if (!coarse.origin || coarse.origin->input.lock().get() != &fine) {
    fail(operation, "the input's coordinates were not made from the target's by one SparseConv or ",
         "pooling layer; give the coordinates which that layer took, in this frame");
  }
  const Origin<Dim, Device>& origin = *coarse.origin;
  if (origin.window.kernel != window.kernel) {
    fail(operation, "kernel_size is ", window.kernel, " but the layer that it undoes has ",
         origin.window.kernel, "; give them the same");
  }
  if (origin.window.wide()) {
    state.wide = origin.window;
  } else {
    state.table = cached_reverse(target, coarse, origin.window, [&] {
      return reverse_pairs(*origin_table(origin, fine, coarse), fine, coarse);
    });
  }
  return Access::make<IndicePairs<Dim, Device>>(state);
}

/// The pairs of `window` from `fine` onto `coarse`, which it did not make, or back if `upward`.
template <int Dim, class Device>
SharedTable<Device> table_between(const Coordinates<Dim, Device>& fine,
                                  const Coordinates<Dim, Device>& coarse, const Window<Dim>& window,
                                  bool upward) {
  const CellSet<Dim, Device>& from = cell_set_of(fine);
  const CellSet<Dim, Device>& to = cell_set_of(coarse);
  PairKey<Dim> key{window};
  if (window.kind != ConvKind::submanifold)
    key = {window, {}, PairUse::onto, Access::state(coarse)};
  const auto build = [&] {
    return CachedPairs<Dim, Device>{share(build_pairs(from, to, window)), nullptr};
  };
  const SharedTable<Device> table = from.cache->find_or_build(key, fine.device(), build).table;
  if (!upward) return table;
  return cached_reverse(fine, to, window, [&] { return reverse_pairs(*table, from, to); });
}

/// Built on the pairs' own stream if they are wide. Null if each row is paired with itself alone.
template <int Dim, class Device>
SharedTable<Device> table_of(std::string_view operation, const PairsState<Dim, Device>& pairs) {
  if (!pairs.wide) return pairs.table;
  pairs.wide->checked_taps(operation);
  Operands<Device> operands(operation, pairs.fine().device());
  operands.add("the target is", pairs.coarse().device());
  return table_between(pairs.fine(), pairs.coarse(), *pairs.wide, pairs.upward());
}

/// The table from the outputs of `pairs` back to their inputs, built on the pairs' own stream.
template <int Dim, class Device>
SharedTable<Device> reversed_table(const PairsState<Dim, Device>& pairs) {
  if (pairs.wide) return table_between(pairs.fine(), pairs.coarse(), *pairs.wide, !pairs.upward());
  if (!pairs.table || pairs.reversed) return pairs.reversed;
  const CellSet<Dim, Device>& from = cell_set_of(pairs.input);
  const CellSet<Dim, Device>& to = cell_set_of(pairs.output);
  if (pairs.window.kind == ConvKind::inverse && from.origin) {
    return origin_table(*from.origin, to, from);
  }
  return cached_reverse(pairs.input, to, pairs.window,
                        [&] { return reverse_pairs(*pairs.table, from, to); });
}

}  // namespace detail
}  // namespace spvox
