// The primitives that a device must supply. Operations are written once over these.
//
// A backend overloads each in `spvox::detail` on its policy type, where argument-dependent look-up
// finds it. It also specialises `PairTable` and `FilterLayout`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/core/device.hpp"
#include "spvox/detail/cells/cell_set.hpp"
#include "spvox/detail/cells/index_report.hpp"
#include "spvox/detail/cells/pair_plan.hpp"
#include "spvox/detail/kernel/conv_problem.hpp"
#include "spvox/detail/kernel/pack_weights.hpp"

namespace spvox::detail {

/// Memory and ordering, which are plain C++ on every device. Only `download` waits.
template <class Device>
concept SuppliesMemory = requires(const Device& device, void* target, const void* source,
                                  std::size_t bytes, std::string_view words) {
  { allocate_bytes(device, bytes) } -> std::same_as<Buffer<void>>;
  fill_bytes(device, target, 0, bytes);
  upload(device, target, source, bytes);
  download(device, target, source, bytes);
  copy_bytes(device, target, device, source, bytes);
  // These two throw `DeviceMismatch` for a pointer, or an operand, that the device cannot reach.
  check_pointer(words, device, source);
  check_reachable(words, words, device, words, device);
  // Later work on the first runs after the work now queued on the second.
  order_after(device, device);
  { try_order_after(device, device) } noexcept;
  // A number for the graph capture in progress, or 0.
  { current_capture(device) } -> std::same_as<std::uint64_t>;
  // Null unless that capture is a `Graph`'s.
  { graph_notes(device) } -> std::same_as<GraphNotes*>;
};

// The kernels. A backend's own overload is a better match than each of these, so one is chosen only
// in a file that lacks it: one that uses `Cuda` without nvcc.

template <class... Arguments>
[[noreturn]] void no_kernel() {
  static_assert(sizeof...(Arguments) == 0,
                "spvox: spvox::compiled does not hold this kernel; use one of the types that it "
                "lists, or include <spvox/spvox.cuh> and compile this file with nvcc");
}

/// Calls `body(i)` for each `i` below `count`, in any order.
template <class Body>
void for_each(const Policy& /*device*/, std::int64_t /*count*/, const Body& /*body*/) {
  no_kernel<Body>();
}

/// Calls `body.visit<N>(row, channel)` for runs that cover the rows, with an `N` that suits `T`.
template <class T, class Body>
void for_each_run(const Policy& /*device*/, Rows /*rows*/, Channels /*channels*/,
                  const Body& /*body*/) {
  no_kernel<Body>();
}

/// Calls `body.visit<N, Team>(row)` in each member of a team, for work whose channels depend on
/// each other. `N` divides the granule.
template <class T, class Body>
void for_each_row(const Policy& /*device*/, Rows /*rows*/, Channels /*channels*/,
                  const Body& /*body*/) {
  no_kernel<Body>();
}

/// Reduces each channel over all rows, as detail/kernel/column_totals.hpp describes. The order of
/// the sums depends only on the channels and the rows in use.
template <class T, class Columns>
void reduce_columns(const Policy& /*device*/, Rows /*rows*/, int /*channels*/,
                    const Columns& /*columns*/) {
  no_kernel<Columns>();
}

/// Turns `values` into their running sum.
template <class T>
void inclusive_sum(const Policy& /*device*/, T* /*values*/, int /*count*/) {
  no_kernel<T>();
}

/// A stable sort on the low `bits` of the keys. Either buffer may come back as another.
template <class Key>
void sort_by_key(const Policy& /*device*/, Buffer<Key>& /*keys*/, Buffer<std::int32_t>& /*values*/,
                 int /*count*/, int /*bits*/) {
  no_kernel<Key>();
}

/// The distinct keys among the candidates of `rows`, sorted. `CandidateOutputs` shows what
/// candidates offer. Waits once, unless a capacity is stated.
template <class Key, class Candidates>
SortedKeys<Key> distinct_keys(std::string_view /*operation*/, const Policy& /*device*/,
                              const Candidates& /*candidates*/, Rows /*rows*/, const Grid& /*grid*/,
                              std::optional<int> /*capacity*/) {
  no_kernel<Candidates>();
}

/// Finds the input that each output reads through each tap.
template <class Device>
PairTable<Device> build_pairs(const CellSet<Device>& /*input*/, const CellSet<Device>& /*output*/,
                              const Window& /*window*/) {
  no_kernel<Device>();
}

/// The pairs of a table, which lead from `input` to `output`, leading back.
template <class Device>
PairTable<Device> reverse_pairs(const PairTable<Device>& /*table*/,
                                const CellSet<Device>& /*input*/,
                                const CellSet<Device>& /*output*/) {
  no_kernel<Device>();
}

/// The table whose `[rows, taps]` inputs are `neighbors`, with -1 for none.
template <class Device>
PairTable<Device> table_from_list(const CellSet<Device>& /*output*/, const Window& /*window*/,
                                  const std::int32_t* /*neighbors*/) {
  no_kernel<Device>();
}

/// Writes the input of each output and tap to `target[rows.capacity][taps]`, which holds -1.
template <class Device, class Index>
void write_neighbors(const Policy& /*device*/, const PairTable<Device>* /*table*/, Rows /*rows*/,
                     Index* /*target*/) {
  no_kernel<Device>();
}

/// That list, which may be the table's own memory.
template <class Device>
Buffer<const std::int32_t> shared_neighbors(const Policy& /*device*/,
                                            const PairTable<Device>& /*table*/, Rows /*rows*/) {
  no_kernel<Device>();
}

/// A convolution whose channels mix, with weights in the device's `FilterLayout`.
template <class Types, class Device>
void multiply_windows(const Policy& /*device*/, const ConvProblem<Types, Device>& /*problem*/,
                      const FilterShape& /*shape*/, const void* /*filter*/) {
  no_kernel<Types>();
}

/// The same with weights that are not packed. False, and no work, if they had better be.
template <class T, class Device>
bool multiply_in_place(const Policy& /*device*/, const ConvProblem<TypesOf<T>, Device>& /*problem*/,
                       const GivenWeight<T>& /*weight*/) {
  no_kernel<T>();
}

/// Packs a weight for its forward product and for its own orientation, or gives nulls if doing
/// that at once saves nothing.
template <class T>
std::pair<Buffer<const void>, Buffer<const void>> pack_both_ways(const Policy& /*device*/,
                                                                 const GivenWeight<T>& /*weight*/) {
  no_kernel<T>();
}

/// Reduces the inputs of each output channel by channel, in the order of their taps.
template <class Types, class Device, class Reducer>
void reduce_windows(const Policy& /*device*/, const ConvProblem<Types, Device>& /*problem*/,
                    const Reducer& /*reducer*/) {
  no_kernel<Reducer>();
}

/// Writes `result[out_channels, taps, group_inputs]`.
template <class T, class Device>
void weight_gradient(const Policy& /*device*/, const WeightGradientProblem<T, Device>& /*problem*/,
                     Accumulator<T>* /*result*/) {
  no_kernel<T>();
}

// A device that `MapsCells` supplies these too. It says when with `suits_cell_map`,
// `suits_first_members` and `builds_pairs_together`, which are plain C++.

/// As `distinct_cells`, and the cells keep their map.
template <class Device, class Candidates>
CellSet<Device> map_cells(std::string_view /*operation*/, const Device& /*device*/,
                          const Candidates& /*candidates*/, Rows /*rows*/, const Grid& /*grid*/,
                          std::optional<int> /*capacity*/) {
  no_kernel<Candidates>();
}

/// The cells of `count` items, and the `most` first items of each. A key past the grid is in none.
/// Writes each item's row, or -1, to `rows`.
template <class Device>
CellMembers<Device> first_members(std::string_view /*operation*/, const Device& /*device*/,
                                  const std::uint32_t* /*keys*/, int /*count*/,
                                  const Grid& /*grid*/, std::optional<int> /*capacity*/,
                                  int /*most*/, std::int32_t* /*rows*/) {
  no_kernel<Device>();
}

/// The cells of the `given` rows of `indices`, which lie on the grid's own axes, and their report.
/// Their count is on the device, and is 0 after a bad row.
template <class Device>
UncheckedCells<Device> map_indices(std::string_view /*operation*/,
                                   const Tensor<const std::int32_t, 2, Device>& /*indices*/,
                                   const Grid& /*grid*/, Rows /*given*/) {
  no_kernel<Device>();
}

/// The outputs of each strided step: of the first from `input`, and of the others from the last.
template <class Device>
std::vector<CellSet<Device>> reach_in_turn(const CellSet<Device>& /*input*/,
                                           const std::vector<PairStep>& /*steps*/) {
  no_kernel<Device>();
}

/// As `build_pairs`, for one request or more at once.
template <class Device>
std::vector<PairTable<Device>> build_tables(const std::vector<TableRequest<Device>>& /*requests*/) {
  no_kernel<Device>();
}

}  // namespace spvox::detail
