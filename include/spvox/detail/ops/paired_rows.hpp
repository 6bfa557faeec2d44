// What the operators over indice pairs share: their input lies on the pairs' input, and their
// result on the pairs' output.
#pragma once

#include <cstdint>
#include <optional>

#include "spvox/detail/cells/window_members.hpp"
#include "spvox/ops/feature_rows.hpp"
#include "spvox/sparse/indice_pairs.hpp"

namespace spvox::detail {

/// In the place of indice pairs, for an operator whose rows each read only themselves.
struct NoPairs {};

/// Pairs as kernels see them.
template <class Device>
struct PairedRows {
  const PairTable<Device>* table;
  int taps;
  Rows inputs;
  Rows outputs;
  /// In the place of the table and its taps.
  std::optional<WindowMembers> members{};
  SharedTable<Device> owner{};
  /// If rows share cells on that side. `inputs` and `outputs` count the distinct cells.
  const CellSet<Device>* repeated_input = nullptr;
  const CellSet<Device>* repeated_output = nullptr;

  [[nodiscard]] bool has_repeats() const { return repeated_input || repeated_output; }
  [[nodiscard]] int output_rows() const {
    return repeated_output ? repeated_output->rows.capacity : outputs.capacity;
  }
};

/// An operator with no weights has no need to tell the taps apart.
enum class Taps : std::uint8_t { weighted, alike };

template <class Device>
PairedRows<Device> paired_rows(std::string_view operation, const Device& device,
                               const Pairs<Device>& pairs, Taps taps) {
  PairedRows<Device> rows{nullptr, 0, pairs.input.rows(), pairs.output.rows()};
  rows.repeated_input = pairs.repeated_input.get();
  rows.repeated_output = pairs.repeated_output.get();
  if (rows.repeated_input && rows.repeated_output && taps == Taps::weighted &&
      pairs.window.pointwise()) {
    rows = {nullptr, 1, pairs.given_input().rows(), pairs.given_input().rows()};
    return rows;
  }
  if (pairs.wide && taps == Taps::alike) {
    rows.members = list_members(operation, device, pairs);
    return rows;
  }
  rows.owner = table_of(operation, pairs);
  if (pairs.wide) order_after(device, pairs.fine().device());
  rows.table = rows.owner.get();
  rows.taps = pairs.window.taps();
  return rows;
}

/// Checks that `x` lies on the input of `pairs`, and adds them to its operands.
template <class T, class Device, class X>
PairedRows<Device> read_pairs(RowOperands<T, Device>& operands, const X& x,
                              const Pairs<Device>& pairs, Taps taps = Taps::weighted) {
  operands.add("the pairs are", pairs.input.device());
  operands.add("their output is", pairs.output.device());
  if constexpr (requires { x.coordinates(); }) {
    if (!untyped(x.coordinates()).same_as(pairs.given_input())) {
      fail(operands.operation(), "the input is not on the coordinates that the pairs were built ",
           "from; build them from its coordinates()");
    }
  } else if (x.extent(0) != pairs.given_input().rows().capacity) {
    fail(operands.operation(), "the input has ", x.extent(0),
         " rows but the pairs were built from ", pairs.given_input().rows().capacity,
         "; give it a row for each");
  }
  auto rows = paired_rows(operands.operation(), operands.device(), pairs, taps);
  if (pairs.wide) operands.keep(rows.owner);
  return rows;
}

template <class T, class Device, class X>
PairedRows<Device> read_pairs(RowOperands<T, Device>& operands, const X& /*x*/, NoPairs /*pairs*/) {
  return {nullptr, 1, operands.rows, operands.rows};
}

/// The table that leads back, ready on the operation's stream and kept until it ends.
template <class Device>
const PairTable<Device>* read_reversed(Operands<Device>& operands, const Pairs<Device>& pairs) {
  const SharedTable<Device> table = reversed_table(pairs);
  operands.keep(table);
  order_after(operands.device(), pairs.input.device());
  order_after(operands.device(), pairs.output.device());
  return table.get();
}

/// `features` as the result of an operator on `x`: a sparse tensor if `x` is one.
template <class X, class Device>
ResultFor<X> on_output(const X& x, const Pairs<Device>& pairs, const OutputRows<X>& features) {
  if constexpr (requires { x.coordinates(); }) {
    return on_cells<ResultFor<X>>(features,
                                  pairs.given_output().after(untyped(x.coordinates()).checks));
  } else {
    return features;
  }
}

template <class X>
ResultFor<X> on_output(const X& x, NoPairs /*pairs*/, const OutputRows<X>& features) {
  return replace_features(x, features);
}

}  // namespace spvox::detail
