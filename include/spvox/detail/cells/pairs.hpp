// Finds which input row each output reads through each tap, and caches that with the cells.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "spvox/detail/cells/candidate_outputs.hpp"
#include "spvox/detail/cells/cells.hpp"
#include "spvox/detail/kernel/operands.hpp"

namespace spvox::detail {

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

/// What `IndicePairs` hold.
template <class Device>
struct Pairs {
  Cells<Device> input;
  Cells<Device> output;
  Window window;
  SharedTable<Device> table;  // null if each row is paired with itself alone
  /// Whether `table` is its own reverse once its taps are mirrored. Only its builder can know.
  bool mirrored = false;
  SharedTable<Device> reversed{};  // if its builder has that too
  /// A wide window, as it leads from the finer cells to the coarser. Pooling needs no table for it,
  /// so `table` stays null until `table_of` is asked.
  std::optional<Window> wide{};
  /// The caller's rows on each side, if some share a cell. All else here is of the distinct cells.
  std::shared_ptr<const CellSet<Device>> repeated_input{};
  std::shared_ptr<const CellSet<Device>> repeated_output{};

  [[nodiscard]] Cells<Device> given_input() const {
    return {repeated_input ? repeated_input : input.set, input.checks};
  }
  [[nodiscard]] Cells<Device> given_output() const {
    return {repeated_output ? repeated_output : output.set, output.checks};
  }
  [[nodiscard]] bool upward() const { return window.kind >= ConvKind::transposed; }
  [[nodiscard]] const Cells<Device>& fine() const { return upward() ? output : input; }
  [[nodiscard]] const Cells<Device>& coarse() const { return upward() ? input : output; }
};

/// Every cell of `grid` that an input reaches, sorted.
template <class Device>
CellSet<Device> cells_reached_on(std::string_view operation, const Grid& grid,
                                 const CellSet<Device>& input, const Window& window,
                                 std::optional<int> capacity) {
  return grid.with_key_type([&]<class Key>(Key) {
    return with_fixed_axes(grid.dimensions(), [&]<int N>() {
      const CandidateOutputs<Key, N> candidates(window, grid, input.indices.data());
      return distinct_cells<Key>(operation, input.device(), candidates, input.rows.view(), grid,
                                 capacity);
    });
  });
}

template <class Device>
CellSet<Device> reached_cells(std::string_view operation, const CellSet<Device>& input,
                              const Window& window, std::optional<int> capacity) {
  return cells_reached_on(operation, window.output_grid(operation, input.grid), input, window,
                          capacity);
}

template <class Device>
SharedTable<Device> share(PairTable<Device>&& table) {
  return std::make_shared<const PairTable<Device>>(std::move(table));
}

template <ConvKind Kind, class Device>
CachedPairs<Device> make_pairs(std::string_view operation, const Cells<Device>& input,
                               const Window& window, std::optional<int> capacity) {
  const CellSet<Device>& cells = *input;
  if constexpr (Kind == ConvKind::submanifold) {
    static_cast<void>(window.output_grid(operation, cells.grid));
    return {share(build_pairs(cells, cells, window)), nullptr};
  } else {
    CellSet<Device> output = reached_cells(operation, cells, window, capacity);
    SharedTable<Device> table;
    if constexpr (Kind == ConvKind::transposed) {
      // Its pairs are those of the regular convolution from its output to its input.
      table = share(reverse_pairs(build_pairs(output, cells, window), output, cells));
    } else {
      if (!window.wide()) table = share(build_pairs(cells, output, window));
      output.origin = {window, input.set, table};
    }
    return {table, share(std::move(output))};
  }
}

/// From the cache of the cells, or else built on its device and cached. `Kind` is the window's, as
/// a template argument so that a program compiles only the kinds that it uses.
template <ConvKind Kind, class Device>
Pairs<Device> find_pairs(std::string_view operation, const Cells<Device>& given,
                         const Window& window, std::optional<int> capacity) {
  const Cells<Device> input = given.merged();
  CachedPairs<Device> found;
  if (!window.pointwise()) {
    found = input->cache->find_or_build({window, capacity}, input.device(), [&] {
      return make_pairs<Kind>(operation, input, window, capacity);
    });
  }
  // Cells are distinct, which the mirroring needs as well.
  Pairs<Device> state{input,
                      found.output ? found_cells(operation, found.output, input.checks) : input,
                      window, found.table, Kind == ConvKind::submanifold && window.centred()};
  if (Kind == ConvKind::regular && window.wide()) state.wide = window;
  state.repeated_input = given.repeated();
  if (Kind == ConvKind::submanifold) state.repeated_output = state.repeated_input;
  return state;
}

/// The same for a window whose kind is known only at run time, and is not inverse.
template <class Device>
Pairs<Device> find_any_pairs(std::string_view operation, const Cells<Device>& input,
                             const Window& window, std::optional<int> capacity) {
  switch (window.kind) {
    case ConvKind::submanifold:
      return find_pairs<ConvKind::submanifold>(operation, input, window, std::nullopt);
    case ConvKind::transposed:
      return find_pairs<ConvKind::transposed>(operation, input, window, capacity);
    default: return find_pairs<ConvKind::regular>(operation, input, window, capacity);
  }
}

/// The pairs that made `coarse` from `fine`, built again if they were released.
template <class Device>
SharedTable<Device> origin_table(const Origin<Device>& origin, const CellSet<Device>& fine,
                                 const CellSet<Device>& coarse) {
  const auto table = origin.table.lock();
  return table ? table : share(build_pairs(fine, coarse, origin.window));
}

/// The reverse of the pairs of `window` from `input` to `output`, from the cache or from `build()`.
template <class Device, class Build>
SharedTable<Device> cached_reverse(const Cells<Device>& input, const CellSet<Device>& output,
                                   const Window& window, const Build& build) {
  return output.cache
      ->find_or_build(PairKey{window, {}, PairUse::reversed, input.set}, output.device(),
                      [&] { return CachedPairs<Device>{share(build()), nullptr}; })
      .table;
}

/// The pairs that led from the target to the input, leading back.
template <class Device>
Pairs<Device> find_inverse_pairs(std::string_view operation, const Cells<Device>& given_input,
                                 const Cells<Device>& given_target, const Window& window) {
  const Cells<Device> input = given_input.merged();
  const Cells<Device> target = given_target.merged();
  Pairs<Device> state{input, target.after(input.checks), window, nullptr};
  state.repeated_input = given_input.repeated();
  state.repeated_output = given_target.repeated();
  if (window.pointwise() && input.same_as(target)) return state;
  check_reachable(operation, "the input is", input.device(), "the target is", target.device());
  const CellSet<Device>& coarse = *input;
  const CellSet<Device>& fine = *target;
  if (!coarse.origin || coarse.origin->input.lock().get() != &fine) {
    fail(operation, "the input's coordinates were not made from the target's by one SparseConv or ",
         "pooling layer; give the coordinates which that layer took, in this frame");
  }
  const Origin<Device>& origin = *coarse.origin;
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
  return state;
}

/// The pairs that lead from the output of `strided` back to its input.
template <class Device>
Pairs<Device> undo_pairs(std::string_view operation, const Pairs<Device>& strided) {
  if (strided.window.kind != ConvKind::regular) {
    fail(operation, "these are not strided pairs; give it those of strided_pairs, a SparseConv ",
         "or a pooling layer");
  }
  const Window inverse{ConvKind::inverse, strided.window.kernel};
  return find_inverse_pairs(operation, strided.given_output(), strided.given_input(),
                            inverse.checked(operation));
}

/// The pairs of `window` from `fine` onto `coarse`, which it did not make, or back if `upward`.
template <class Device>
SharedTable<Device> table_between(const Cells<Device>& fine, const Cells<Device>& coarse,
                                  const Window& window, bool upward) {
  const CellSet<Device>& from = *fine;
  const CellSet<Device>& to = *coarse;
  PairKey key{window};
  if (window.kind != ConvKind::submanifold) key = {window, {}, PairUse::onto, coarse.set};
  const auto build = [&] {
    return CachedPairs<Device>{share(build_pairs(from, to, window)), nullptr};
  };
  SharedTable<Device> table = from.cache->find_or_build(key, fine.device(), build).table;
  if (!upward) return table;
  return cached_reverse(fine, to, window, [&] { return reverse_pairs(*table, from, to); });
}

/// Built on the pairs' own stream if they are wide. Null if each row is paired with itself alone.
template <class Device>
SharedTable<Device> table_of(std::string_view operation, const Pairs<Device>& pairs) {
  if (!pairs.wide) return pairs.table;
  pairs.wide->checked_taps(operation);
  Operands<Device> operands(operation, pairs.fine().device());
  operands.add("the target is", pairs.coarse().device());
  return table_between(pairs.fine(), pairs.coarse(), *pairs.wide, pairs.upward());
}

/// Turns a table of cells into one of rows, in which a cell's first row stands for it. The pointers
/// of a side that has no repeats are null.
struct NameFirstRows {
  Matrix<const std::int32_t> of_cells;
  const std::int32_t* cell_of_output;
  const std::int32_t* input_starts;
  const std::int32_t* input_order;
  std::int32_t* of_rows;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / of_cells.pitch;
    const std::int64_t output = cell_of_output ? cell_of_output[row] : row;
    const int cell = of_cells.data[output * of_cells.pitch + i % of_cells.pitch];
    of_rows[i] = cell >= 0 && input_starts ? input_order[input_starts[cell]] : cell;
  }
};

template <class Device>
Tensor<std::int32_t, 2, Device> neighbors_of(const Pairs<Device>& pairs) {
  const Device& device = pairs.output.device();
  const int taps = pairs.window.taps();
  auto of_cells =
      list_neighbors(device, table_of("neighbors", pairs).get(), pairs.output.rows(), taps);
  const auto& [input, output] = std::tie(pairs.repeated_input, pairs.repeated_output);
  if (!input && !output) return of_cells;
  Tensor<std::int32_t, 2, Device> of_rows(device, {pairs.given_output().rows().capacity, taps});
  run_each(device, of_rows.size(),
           NameFirstRows{{of_cells.data(), taps},
                         output ? output->repeats.value().cell_of_row.get() : nullptr,
                         input ? input->repeats.value().starts.get() : nullptr,
                         input ? input->order.get() : nullptr,
                         of_rows.data()});
  return of_rows;
}

/// The table from the outputs of `pairs` back to their inputs, built on the pairs' own stream.
template <class Device>
SharedTable<Device> reversed_table(const Pairs<Device>& pairs) {
  if (pairs.wide) return table_between(pairs.fine(), pairs.coarse(), *pairs.wide, !pairs.upward());
  if (!pairs.table || pairs.reversed) return pairs.reversed;
  const CellSet<Device>& from = *pairs.input;
  const CellSet<Device>& to = *pairs.output;
  if (pairs.window.kind == ConvKind::inverse && from.origin) {
    return origin_table(*from.origin, to, from);
  }
  return cached_reverse(pairs.input, to, pairs.window,
                        [&] { return reverse_pairs(*pairs.table, from, to); });
}

}  // namespace spvox::detail
